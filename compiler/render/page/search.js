// Finding a stage by its id, or else by any words on its card.
(() => {
  const MOST_SHOWN = 30;
  const field = byId("search");
  const matches = byId("matches");
  const folded = (text) => text.normalize("NFKC").toLowerCase();
  const stages = all("[data-card]").map((card) => ({
    box: card.dataset.card,
    name: card.querySelector("h2").textContent,
    text: folded(all("dd", card).map((row) => row.textContent).join(" ")),
  }));

  function found(query) {
    const tests = [
      (stage) => folded(stage.name) === query,
      (stage) => folded(stage.name).includes(query),
      (stage) => stage.text.includes(query),
    ];
    return [...new Set(tests.flatMap((test) => stages.filter(test)))];
  }

  function element(name, textContent, data = {}) {
    const made = Object.assign(document.createElement(name), { textContent });
    Object.assign(made.dataset, data);
    return made;
  }

  function search() {
    const query = folded(field.value.trim());
    const hits = query ? found(query) : [];
    graph.mark("found", hits.map((stage) => stage.box));
    matches.replaceChildren(...hits.slice(0, MOST_SHOWN).map((stage) => element("button", stage.name, { stage: stage.box })));
    if (hits.length > MOST_SHOWN) matches.append(element("p", `and ${hits.length - MOST_SHOWN} more`));
    if (query && !hits.length) matches.append(element("p", "No stage matches."));
  }

  function clear() {
    field.value = "";
    search();
  }

  field.addEventListener("input", search);
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.isComposing) matches.querySelector("button")?.click();
    if (event.key === "Escape") clear();
  });
  document.addEventListener("click", (event) => event.target.closest("[data-stage]") && clear());
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === field) return;
    event.preventDefault();
    field.focus();
  });
})();
