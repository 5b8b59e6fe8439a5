// The player steps through a story: a failing run, a real one, or a list of items, times or changes.

// A row's headline is a copy of it without its remarks and bars.
function headline(row) {
  const copy = row.cloneNode(true);
  all("small, svg", copy).forEach((part) => part.remove());
  return copy;
}

const player = (() => {
  const partsOf = (element) => element?.dataset.parts?.split(" ") ?? [];
  const itemOf = (row) => row.dataset.item ?? "";
  // Each pane and each fault keeps its current row here, by its id.
  let places = {};
  let holder, story, rows = [], place, timer;

  // A path is lit up to the current row, but for what other items did. So is all that a fault is about.
  function light(current) {
    const sharesItem = (row) => itemOf(current).startsWith(itemOf(row)) || itemOf(row).startsWith(itemOf(current));
    const others = story.closest(".fault") ? rows : [current];
    const lit = story.matches(".path") ? rows.slice(0, place + 1).filter(sharesItem) : others;
    graph.mark("lit", lit.flatMap(partsOf));
    graph.mark("now", partsOf(current).slice(0, story.matches(".path, #items *") ? 1 : undefined));
    const latest = new Map(lit.map((row) => [partsOf(row)[0], row]));
    graph.cross([...latest.values()].flatMap((row) => row.dataset.crossed?.split(" ") ?? []));
    graph.reveal(...partsOf(current));
  }

  function unfold(current) {
    all("[aria-current]", story).forEach((row) => row.removeAttribute("aria-current"));
    current.setAttribute("aria-current", "step");
    // A template can hold places for others.
    for (let empty; (empty = current.parentElement.querySelector("[data-template]:empty")); ) {
      empty.append(byId(empty.dataset.template).content.cloneNode(true));
    }
    // Only the list scrolls, so the fault above it stays in view.
    const [row, list] = [current.parentElement, story].map((element) => element.getBoundingClientRect());
    story.scrollBy(0, Math.min(row.top - list.top, Math.max(0, row.bottom - list.bottom)));
  }

  function go(wanted) {
    const current = rows[wanted];
    if (!current) return;
    places[holder.id] = place = wanted;
    const counted = all(":scope > .counted > button", story);
    const count = counted.includes(current) ? `${counted.indexOf(current) + 1}/${counted.length}\u2002` : "";
    byId("caption").replaceChildren(count, ...headline(current).childNodes);
    // The caption comes first, since its height decides how much room the rest has.
    unfold(current);
    light(current);
    // A button that is disabled would lose the focus.
    byId("previous").setAttribute("aria-disabled", place === 0);
    byId("next").setAttribute("aria-disabled", place === rows.length - 1);
    document.dispatchEvent(new Event("moved"));
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    byId("play").textContent = "Play";
  }

  function play() {
    if (place === rows.length - 1) go(0);
    byId("play").textContent = "Pause";
    timer = setInterval(() => {
      go(place + 1);
      if (place === rows.length - 1) pause();
    }, Math.max(120, Math.min(1000, 20000 / rows.length)));
  }

  function step(wanted) {
    pause();
    go(wanted);
  }

  // A run opens at its end, and a timeline with no row unfolded. A fault with no story lights the place that it is about.
  function load(opened, known = places) {
    pause();
    [holder, places] = [opened, { ...known }];
    story = holder?.querySelector(".story");
    rows = story ? all(":scope > li > button", story) : [];
    byId("player").hidden = rows.length === 0;
    graph.setTone(["error", "warning"].find((tone) => holder?.classList.contains(tone)) ?? "");
    ["lit", "now"].forEach((name) => graph.mark(name, partsOf(holder)));
    graph.cross([]);
    place = -1;
    byId("caption").replaceChildren();
    all("#timeline [aria-current]").forEach((row) => row.removeAttribute("aria-current"));
    ["previous", "next"].forEach((id) => byId(id).setAttribute("aria-disabled", id === "previous"));
    if (!rows.length) return graph.reveal(...partsOf(holder));
    const usual = story.matches(".path") ? rows.length - 1 : holder.id === "timeline" ? -1 : 0;
    go(places[holder.id] ?? Number(holder.dataset.opening ?? usual));
    if (place >= 0) showLeadUp(rows[place]);
    if (String(place) === holder.dataset.opening) graph.revealLabel(partsOf(holder)[0]);
  }

  // A row whose details would fill the list gives half of the room to the rows before it.
  function showLeadUp(current) {
    const [row, list] = [current, story].map((element) => element.getBoundingClientRect());
    const room = Math.min(list.height / 2, list.height - row.height);
    if (current.parentElement.offsetHeight > list.height && room > 0) story.scrollBy(0, -room);
  }

  function show(item) {
    step(rows.indexOf(item.firstElementChild));
    item.firstElementChild.focus({ preventScroll: true });
  }

  byId("play").addEventListener("click", () => (timer ? pause() : play()));
  byId("previous").addEventListener("click", () => step(place - 1));
  byId("next").addEventListener("click", () => step(place + 1));
  byId("panel").addEventListener("click", (event) => {
    const button = event.target.closest("button");
    const wanted = rows.filter((row) => button?.dataset.next && row.parentElement.dataset.sort === button.dataset.next);
    const later = new Set(rows.slice(place + 1));
    const chosen = rows.indexOf(wanted.find((row) => later.has(row)) ?? wanted[0] ?? button);
    if (chosen >= 0) step(chosen);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") pause();
    const move = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    // Up and down are left to whatever scrolls that way, and Shift to the graph.
    const isTaken = event.target.closest(/Up|Down/.test(event.key) ? "#finder, #card, .fold" : "#finder");
    if (!move || event.altKey || event.metaKey || event.shiftKey || !rows.length || isTaken) return;
    event.preventDefault();
    step(place + move);
    if (story.contains(event.target)) rows[place].focus({ preventScroll: true });
  });

  return { load, show, places: () => places };
})();
