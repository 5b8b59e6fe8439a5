// What is open: a pane, a fault and a stage. It lives in the browser's history, so Back and Forward restore all three.
(() => {
  const opening = { edition: document.body.dataset.edition, pane: all(".pane")[0].id, fault: document.querySelector(".fault")?.id ?? "", stage: "" };
  let view = {};

  function render(next) {
    const before = view;
    view = next;
    for (const pane of all(".pane")) pane.hidden = pane.id !== view.pane;
    for (const tab of all("nav button")) tab.setAttribute("aria-current", tab.dataset.pane === view.pane);
    for (const fault of all(".fault")) fault.open = fault.id === view.fault;
    for (const card of all("[data-card]")) card.hidden = card.dataset.card !== view.stage;
    byId("card").hidden = !view.stage;
    graph.mark("picked", [view.stage]);
    if (view.pane !== before.pane || view.fault !== before.fault) {
      const holder = byId(view.pane === "faults" ? view.fault : view.pane);
      // As much of a fault as fits, from its top.
      if (holder?.matches(".fault")) [holder, holder.firstElementChild].forEach((part) => part.scrollIntoView({ block: "nearest" }));
      player.load(holder);
    }
    if (view.stage && view.stage !== before.stage) {
      byId("card").scrollTo(0, 0);
      graph.show(view.stage);
    }
  }

  function change(part) {
    const next = { ...view, ...part };
    if (JSON.stringify(next) !== JSON.stringify(view)) history.pushState(next, "");
    render(next);
  }

  document.addEventListener("click", (event) => {
    const target = event.target.closest("[data-stage], [data-pane], .fault > summary");
    if (target?.matches("summary")) {
      event.preventDefault();
      change({ fault: target.parentElement.open ? "" : target.parentElement.id });
    } else if (target) {
      change(target.dataset.pane ? { pane: target.dataset.pane, stage: "" } : { stage: target.dataset.stage });
    }
  });
  document.addEventListener("keydown", (event) => event.key === "Escape" && change({ stage: "" }));

  // The file may have been written anew since the browser stored its view.
  const restore = () => render(history.state?.edition === opening.edition ? history.state : opening);
  addEventListener("popstate", restore);
  graph.open();
  restore();
})();
