// Mark the parts of the drawing, and move about in it.
"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

const graph = (() => {
  const SMALLEST_READABLE = 0.72;
  const LONGEST_CLICK_PX = 5;
  const frame = byId("graph");
  const svg = frame.querySelector("svg");
  const natural = svg?.getBoundingClientRect();
  let scale = 1;

  const centreOf = ({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2 });
  const fitting = () => Math.min((frame.clientWidth - 26) / natural.width, (frame.clientHeight - 26) / natural.height);

  // Whatever lies under the anchor stays there.
  function zoom(wanted, anchor = centreOf(frame.getBoundingClientRect())) {
    const before = svg.getBoundingClientRect();
    scale = Math.min(4, Math.max(Math.min(fitting(), 0.2), wanted));
    svg.setAttribute("width", natural.width * scale);
    svg.setAttribute("height", natural.height * scale);
    const after = svg.getBoundingClientRect();
    const growth = after.width / before.width;
    frame.scrollBy(after.x + (anchor.x - before.x) * growth - anchor.x, after.y + (anchor.y - before.y) * growth - anchor.y);
  }

  function startOf(arrow) {
    const path = arrow.querySelector("path");
    const { x, y } = path.getPointAtLength(0).matrixTransform(path.getScreenCTM());
    return new DOMRect(x - 60, y - 60, 120, 120);
  }

  const position = () => ({ scale, left: frame.scrollLeft, top: frame.scrollTop });

  function moveTo(stored) {
    if (svg) zoom(stored.scale);
    frame.scrollTo(stored.left, stored.top);
  }

  // Unlike scrollIntoView, this moves nothing but the drawing.
  // It shows the first box among the parts or, if there is none, where the first arrow starts.
  function reveal(...ids) {
    const parts = ids.map(byId).filter(Boolean);
    if (!parts.length) return;
    bringIntoView(parts.find((part) => part.matches(".node"))?.getBoundingClientRect() ?? startOf(parts[0]));
  }

  function revealLabel(arrow) {
    all(`#${arrow} text`, frame).forEach((line) => bringIntoView(line.getBoundingClientRect()));
  }

  function bringIntoView(part) {
    const view = frame.getBoundingClientRect();
    const [at, middle] = [part, view].map(centreOf);
    const isAside = part.left < view.left + 8 || part.right > view.right - 20;
    const isBeyond = part.top < view.top + 8 || part.bottom > view.bottom - 20;
    frame.scrollBy(isAside ? at.x - middle.x : 0, isBeyond ? at.y - middle.y : 0);
  }

  // An arrow that ends at a tag takes the tag along.
  function mark(name, ids) {
    all(`.${name}`, frame).forEach((part) => part.classList.remove(name));
    for (const id of new Set(ids)) [id, `${id}t`].forEach((part) => byId(part)?.classList.add(name));
  }

  // Each of these boxes gets a cross on its corner, and no other keeps one.
  function cross(ids) {
    all(".cross", frame).forEach((sign) => sign.remove());
    mark("crossed", ids);
    for (const box of [...new Set(ids)].map(byId).filter(Boolean)) {
      const { x, y, width } = box.getBBox();
      const sign = document.createElementNS(svg.namespaceURI, "path");
      sign.setAttribute("class", "cross");
      sign.setAttribute("d", `M${x + width - 7} ${y - 3}l10 10m0-10l-10 10`);
      sign.dataset.box = box.id;
      box.parentElement.append(sign);
    }
  }

  function show(id) {
    if (svg && scale < SMALLEST_READABLE) zoom(SMALLEST_READABLE);
    reveal(id);
  }

  function open() {
    if (!svg) return;
    const wide = (frame.clientWidth - 26) / natural.width;
    zoom(fitting() >= SMALLEST_READABLE ? Math.min(fitting(), 1.1) : Math.max(SMALLEST_READABLE, Math.min(wide, 0.85)));
    const start = byId("n0")?.getBoundingClientRect();
    if (start) frame.scrollBy(centreOf(start).x - centreOf(frame.getBoundingClientRect()).x, 0);
    reveal("n0");
  }

  for (const button of svg ? all("[data-zoom]") : []) {
    button.addEventListener("click", () => zoom(scale * button.dataset.zoom || fitting()));
  }
  svg && frame.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(scale * (event.deltaY < 0 ? 1.1 : 1 / 1.1), event);
  }, { passive: false });

  // What is dragged stays under the pointer, so the browser takes the end of a drag for a click on it.
  let dragged = 0;
  frame.addEventListener("pointerdown", () => (dragged = 0));
  frame.addEventListener("pointermove", (event) => {
    if (event.pointerType !== "mouse" || event.buttons !== 1 || event.target === frame) return;
    dragged += Math.hypot(event.movementX, event.movementY);
    frame.scrollBy(-event.movementX, -event.movementY);
  });
  frame.addEventListener("click", (event) => event.isTrusted && dragged > LONGEST_CLICK_PX && event.stopPropagation());
  frame.addEventListener("keydown", (event) => {
    const way = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!way || !event.shiftKey) return;
    event.preventDefault();
    frame.scrollBy(...way.map((sign) => sign * 60));
  });

  // A stage and the join of a group open its card. A tag stands for the box that it names, which may have no card.
  const cards = new Set(all("[data-card]").map((card) => card.dataset.card));
  for (const box of all(".node", frame)) {
    const meant = box.getAttribute("class").match(/\bto-(\w+)/)?.[1] ?? box.id;
    const stage = meant.replace(/j$/, "");
    if (!cards.has(stage) && meant === box.id) continue;
    Object.assign(box.dataset, { stage: cards.has(stage) ? stage : "", box: meant });
    box.setAttribute("tabindex", "0");
    box.setAttribute("role", "button");
    // Firefox can scroll to the wrong place for a shape.
    box.addEventListener("focus", () => box.matches(":focus-visible") && requestAnimationFrame(() => reveal(box.id)));
    box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      box.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    });
  }

  return { open, mark, cross, reveal, revealLabel, show, position, moveTo, setTone: (tone) => (frame.dataset.tone = tone) };
})();
