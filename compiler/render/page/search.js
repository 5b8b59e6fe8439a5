// The search finds a stage, an item or a step that has all of the typed words, in any order.
(() => {
  const MOST_SHOWN = 30;
  const field = byId("search");
  const matches = byId("matches");
  const folded = (text) => text.normalize("NFKC").toLowerCase();
  const templates = new Map();
  let entries;

  // What a step was given is left out, since every item of a list may have been given the whole list.
  function textOf(node) {
    if (node.nodeType === Node.TEXT_NODE) return node.data;
    if (node.matches?.(".given, .facts > dt, .faint")) return "";
    const id = node.dataset?.template;
    if (!id) return [...node.childNodes].map(textOf).join(node.matches?.(".written") ? "" : " ");
    if (!templates.has(id)) templates.set(id, textOf(byId(id).content));
    return templates.get(id);
  }

  function index() {
    const entry = (name, element, data) => ({ name, data, title: folded(name), text: folded(`${name} ${textOf(element)}`) });
    return [
      ...all("[data-card]").map((card) => entry(card.querySelector("h2").textContent, card, { stage: card.dataset.card })),
      ...[...all("#items li[id]"), ...all("#audit li[id]"), ...all("#run li[id]")].map((row) => entry(headline(row.firstElementChild).textContent, row, { row: row.id })),
    ];
  }

  function found(query) {
    const words = query.split(/\s+/);
    const hits = (entries ??= index()).filter(({ text }) => words.every((word) => text.includes(word)));
    const tests = [
      ({ title }) => title === query,
      ({ title }) => new RegExp(`\\bitem ${query.match(/^(?:item )?(\d+)$/)?.[1]}(?![\\d.])`).test(title),
      ({ title, data }) => data.stage && title.includes(query),
      ({ data }) => data.stage,
      ({ title }) => words.every((word) => title.split(/[\s,:`"]+/).includes(word)),
      () => true,
    ];
    return [...new Set(tests.flatMap((test) => hits.filter(test)))];
  }

  function element(name, textContent, data = {}) {
    const made = Object.assign(document.createElement(name), { textContent });
    Object.assign(made.dataset, data);
    return made;
  }

  function search() {
    const query = folded(field.value.trim());
    const hits = query ? found(query) : [];
    graph.mark("found", hits.map(({ data }) => data.stage));
    matches.replaceChildren(...hits.slice(0, MOST_SHOWN).map(({ name, data }) => element("button", name, data)));
    if (hits.length > MOST_SHOWN) matches.append(element("p", `and ${hits.length - MOST_SHOWN} more`));
    if (query && !hits.length) matches.append(element("p", "Nothing matches."));
  }

  function clear() {
    field.value = "";
    search();
  }

  if (byId("run")) Object.assign(field, { placeholder: "Stage, item or error", ariaLabel: "Find a stage, an item or an error" });
  field.addEventListener("input", search);
  byId("finder").addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Enter" && event.target === field) {
      // The key must not also press whatever takes the focus.
      event.preventDefault();
      matches.querySelector("button")?.click();
    } else if (event.key === "Escape") {
      clear();
      field.focus();
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      const stops = [field, ...all("button", matches)];
      stops.at((stops.indexOf(event.target) + (event.key === "ArrowDown" ? 1 : -1)) % stops.length).focus();
    }
  });
  document.addEventListener("click", (event) => event.target.closest("[data-stage], [data-row]") && clear());
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === field) return;
    event.preventDefault();
    field.focus();
  });
})();
