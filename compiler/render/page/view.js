// The view is the open pane, fault and card, and the picked box. The browser's history keeps it, with each story's row and the graph's position.
(() => {
  // Browsers refuse a page that rewrites its history too often.
  const SAVE_EVERY_MS = 350;
  const edition = document.body.dataset.edition;
  const opening = { pane: all(".pane")[0].id, fault: document.querySelector(".fault")?.id ?? "", stage: "", box: "" };
  let view = {}, opener, saving;

  function render(next, places) {
    const before = view;
    view = next;
    for (const pane of all(".pane")) pane.hidden = pane.id !== view.pane;
    for (const tab of all("nav [data-pane]")) tab.setAttribute("aria-current", tab.dataset.pane === view.pane);
    for (const fault of all(".fault")) fault.open = fault.id === view.fault;
    for (const card of all("[data-card]")) card.hidden = card.dataset.card !== view.stage;
    byId("card").hidden = !view.stage;
    graph.mark("picked", [view.box]);
    if (places || view.pane !== before.pane || view.fault !== before.fault) {
      const holder = byId(view.pane === "faults" ? view.fault : view.pane);
      // As much of a fault as fits is shown, from its top.
      if (holder?.matches(".fault")) [holder, holder.firstElementChild].forEach((part) => part.scrollIntoView({ block: "nearest" }));
      player.load(holder, places);
    }
    if (view.stage !== before.stage) byId("card").scrollTo(0, 0);
  }

  const save = () => history.replaceState({ edition, view, places: player.places(), position: graph.position() }, "");

  function saveSoon() {
    saving ??= setTimeout(() => {
      saving = null;
      save();
    }, SAVE_EVERY_MS);
  }

  // A jump to a row gets an entry of its own in the history, even within one pane.
  function change(part, row) {
    const next = { ...view, ...("stage" in part && { box: part.stage }), ...part };
    if (row || JSON.stringify(next) !== JSON.stringify(view)) {
      save();
      history.pushState(null, "");
    }
    render(next);
    if (row) player.show(row);
    if (part.box) graph.show(part.box);
    save();
  }

  function openCard(stage, from) {
    if (!from.closest("#card")) opener = from;
    change({ stage, box: from.dataset.box ?? stage });
    byId("card").focus({ preventScroll: true });
  }

  function closeCard() {
    const box = byId(view.box);
    const hadFocus = byId("card").contains(document.activeElement);
    change({ stage: "" });
    if (hadFocus) (opener?.checkVisibility() ? opener : box)?.focus({ preventScroll: true });
  }

  document.addEventListener("click", (event) => {
    const target = event.target.closest("[data-stage], [data-pane], [data-row], .fault > summary");
    if (!target) return;
    const { stage, box, pane, row } = target.dataset;
    if (target.matches("summary")) {
      event.preventDefault();
      change({ fault: target.parentElement.open ? "" : target.parentElement.id });
    } else if (row) change({ pane: byId(row).closest(".pane").id, stage: "" }, byId(row));
    else if (pane) change({ pane, stage: "" });
    else if (stage) openCard(stage, target);
    else if (box) change({ stage, box });
    else closeCard();
  });
  document.addEventListener("keydown", (event) => event.key === "Escape" && view.stage && closeCard());

  // Whatever is open comes back into view when the pane and the graph change their sizes.
  function refit() {
    render(view, player.places());
    graph.reveal(view.box);
  }

  byId("enlarge").addEventListener("click", ({ target }) => {
    target.setAttribute("aria-pressed", document.body.classList.toggle("enlarged"));
    refit();
  });
  matchMedia("(max-width: 720px) and (orientation: portrait)").addEventListener("change", refit);

  // The file may have been written anew since the browser stored its view.
  function restore() {
    const stored = history.state?.edition === edition ? history.state : { view: opening, places: {} };
    render(stored.view, stored.places);
    if (stored.position) graph.moveTo(stored.position);
  }

  addEventListener("popstate", restore);
  addEventListener("beforeunload", save);
  document.addEventListener("moved", saveSoon);
  byId("graph").addEventListener("scroll", saveSoon);
  history.scrollRestoration = "manual";
  graph.open();
  restore();
})();
