// Stepping through a story: a failing run, a real one, or a list of changes.
const player = (() => {
  const partsOf = (element) => element?.dataset.parts?.split(" ") ?? [];
  const itemOf = (beat) => beat.dataset.item ?? "";
  let story, beats = [], place, timer;

  // A path is lit up to the current beat, but for what other items did. So is all that a fault is about.
  function light(current) {
    const sharesItem = (beat) => itemOf(current).startsWith(itemOf(beat)) || itemOf(beat).startsWith(itemOf(current));
    const others = story.closest(".fault") ? beats : [current];
    const lit = story.matches(".path") ? beats.slice(0, place + 1).filter(sharesItem) : others;
    graph.mark("lit", lit.flatMap(partsOf));
    graph.mark("now", partsOf(current).slice(0, story.matches(".path") ? 1 : undefined));
    const latest = new Map(lit.map((beat) => [partsOf(beat)[0], beat]));
    graph.cross([...latest.keys()].filter((box) => "fails" in latest.get(box).dataset));
    graph.reveal(partsOf(current)[0]);
  }

  function unfold(current) {
    all("[aria-current]", story).forEach((beat) => beat.removeAttribute("aria-current"));
    current.setAttribute("aria-current", "step");
    for (const slot of all("[data-value]:empty", current.parentElement)) {
      slot.append(byId(slot.dataset.value).content.cloneNode(true));
    }
    // Only the list scrolls, so the fault above it stays in view.
    const [row, list] = [current.parentElement, story].map((element) => element.getBoundingClientRect());
    story.scrollBy(0, Math.min(row.top - list.top, Math.max(0, row.bottom - list.bottom)));
  }

  function go(wanted) {
    const current = beats[wanted];
    if (!current) return;
    place = wanted;
    unfold(current);
    light(current);
    const counted = all(":scope > .counted > button", story);
    const count = counted.includes(current) ? `${counted.indexOf(current) + 1}/${counted.length}\u2002` : "";
    byId("caption").replaceChildren(count, ...current.cloneNode(true).childNodes);
    byId("previous").disabled = place === 0;
    byId("next").disabled = place === beats.length - 1;
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    byId("play").textContent = "Play";
  }

  function play() {
    if (place === beats.length - 1) go(0);
    byId("play").textContent = "Pause";
    timer = setInterval(() => {
      go(place + 1);
      if (place === beats.length - 1) pause();
    }, Math.max(120, Math.min(1000, 20000 / beats.length)));
  }

  function step(wanted) {
    pause();
    go(wanted);
  }

  // A run opens at its end. A fault with no story lights the place that it is about.
  function load(holder) {
    pause();
    story = holder?.querySelector(".story");
    beats = story ? all(":scope > li > button", story) : [];
    byId("player").hidden = beats.length === 0;
    graph.setTone(["error", "warning"].find((tone) => holder?.classList.contains(tone)) ?? "");
    ["lit", "now"].forEach((name) => graph.mark(name, partsOf(holder)));
    graph.cross([]);
    if (beats.length) go(story.matches(".path") ? beats.length - 1 : 0);
    else graph.reveal(partsOf(holder)[0]);
  }

  byId("play").addEventListener("click", () => (timer ? pause() : play()));
  byId("previous").addEventListener("click", () => step(place - 1));
  byId("next").addEventListener("click", () => step(place + 1));
  byId("panel").addEventListener("click", (event) => {
    const chosen = beats.indexOf(event.target.closest("button"));
    if (chosen >= 0) step(chosen);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") pause();
    const move = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    if (!move || event.altKey || event.metaKey || !beats.length || event.target.closest("#graph, #finder, #card")) return;
    event.preventDefault();
    step(place + move);
    if (story.contains(event.target)) beats[place].focus({ preventScroll: true });
  });

  return { load };
})();
