"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const partsOf = (element) => element.dataset.parts.split(" ").map(byId).filter(Boolean);
const reveal = (part) => part?.scrollIntoView({ block: "center", inline: "center" });
const graph = byId("graph");
const svg = graph.querySelector("svg");
const chooser = byId("stage");

function mark(name, parts) {
  all(`.${name}`, graph).forEach((part) => part.classList.remove(name));
  parts.forEach((part) => part.classList.add(name));
}

// The run is lit up to the current step. A fault with no run lights the place that it is about.
function showStep(fault, index) {
  const steps = all(".steps button", fault);
  const current = partsOf(steps[index] ?? fault);
  all("[aria-current]").forEach((step) => step.removeAttribute("aria-current"));
  steps[index]?.setAttribute("aria-current", "step");
  mark("lit", [...steps.slice(0, index).flatMap(partsOf), ...current]);
  mark("now", current);
  steps[index]?.scrollIntoView({ block: "nearest" });
  reveal(current[0]);
}

let player;
function play(fault, index = 0) {
  const count = all(".steps button", fault).length;
  const isStill = matchMedia("(prefers-reduced-motion: reduce)").matches;
  showStep(fault, isStill ? count - 1 : index);
  if (!isStill && index < count - 1) player = setTimeout(play, Math.min(600, 4000 / count), fault, index + 1);
}

for (const fault of all("details")) {
  fault.addEventListener("toggle", () => {
    if (!fault.open && document.querySelector("details[open]")) return;
    clearTimeout(player);
    if (fault.open) play(fault);
    else ["lit", "now"].forEach((name) => mark(name, []));
  });
  all(".steps button", fault).forEach((step, index, steps) => {
    for (const type of ["focus", "click"]) {
      step.addEventListener(type, () => {
        clearTimeout(player);
        showStep(fault, index);
      });
    }
    step.addEventListener("keydown", (event) => {
      const next = steps[index + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
      if (next) event.preventDefault();
      next?.focus();
    });
  });
}

function showStage(id) {
  chooser.value = id;
  all("#about dl").forEach((about) => (about.hidden = about.id !== `about-${id}`));
  mark("picked", [byId(id)].filter(Boolean));
  byId("about").scrollIntoView({ block: "nearest" });
}

chooser.addEventListener("change", () => {
  showStage(chooser.value);
  reveal(byId(chooser.value));
});
for (const box of all(".stage", graph)) {
  box.setAttribute("tabindex", "0");
  box.setAttribute("role", "button");
  box.addEventListener("click", () => showStage(box.id));
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    showStage(box.id);
  });
}

for (const button of svg ? all("#zoom button") : []) {
  button.addEventListener("click", () => {
    const { width, height } = svg.getBoundingClientRect();
    const fit = Math.min((graph.clientWidth - 40) / width, (graph.clientHeight - 40) / height);
    const factor = Number(button.dataset.zoom) || fit;
    svg.setAttribute("width", width * factor);
    svg.setAttribute("height", height * factor);
  });
}

reveal(byId("n0"));
document.querySelector("details.error")?.setAttribute("open", "");
