// Plays the cache picture. Python has worked out every access and its fate; this only shows them.
// A run's data-film is three lists: the cell touched, whether by a store, and the fate.

const HIT = -1;
const DARKEST = 4;

export class Player {
  constructor(root) {
    this.root = root;
    this.runs = [];
    this.films = "";
    this.position = 0;
    this.speed = null;
    this.frame = null;
    /** Whether a new film starts by itself: not once the reader has paused one. */
    this.startsAlone = !matchMedia("(prefers-reduced-motion: reduce)").matches;
    root.addEventListener("click", ({ target }) => this.press(target.dataset?.play));
    root.addEventListener("input", ({ target }) => {
      if (target.dataset.play === "seek") this.stopAt(Number(target.value));
      if (target.dataset.play === "speed") this.speed = Number(target.value);
    });
  }

  /** After a paint, which leaves each run as it ends. */
  refresh() {
    const figures = [...this.root.querySelectorAll("[data-film]")];
    const films = figures.map((figure) => figure.dataset.film).join();
    const isNew = films !== this.films;
    this.films = films;
    this.runs = figures.map(readRun);
    if (!figures.length) return this.pause();
    this.length = Math.max(...this.runs.map((run) => run.cells.length));
    this.control("speed").value = this.speed ??= Number(this.control("speed").value);
    if (isNew) this.position = this.length;
    if (isNew && this.startsAlone) this.play();
    this.draw();
  }

  press(name) {
    const next = Math.floor(this.position) % this.length;
    if (name === "step") this.stopAt(next + 1);
    else if (name === "miss") this.stopAt(nextMiss(this.runs.at(-1), next) + 1 || this.length);
    else if (name === "toggle" && this.frame) this.stopAt(this.position);
    else if (name === "toggle") this.play();
  }

  play() {
    this.pause();
    this.position %= this.length;
    let before = null;
    const advance = (now) => {
      // A hidden page gets no frames, and must not leap ahead when it is shown again.
      const seconds = Math.min(now - (before ?? now), 100) / 1000;
      before = now;
      this.position = Math.min(this.position + seconds * this.speed, this.length);
      this.frame = this.position < this.length ? requestAnimationFrame(advance) : null;
      this.draw();
    };
    this.frame = requestAnimationFrame(advance);
  }

  pause() {
    cancelAnimationFrame(this.frame);
    this.frame = null;
  }

  stopAt(position) {
    this.pause();
    this.startsAlone = false;
    this.position = position;
    this.draw();
  }

  control(name) {
    return this.root.querySelector(`[data-play=${name}]`);
  }

  draw() {
    this.control("toggle").textContent = this.frame ? "Pause" : "Play";
    this.control("seek").value = Math.floor(this.position);
    for (const run of this.runs) drawRun(run, Math.min(Math.floor(this.position), run.cells.length));
  }
}

function readRun(figure) {
  const [cells, stores, fates] = JSON.parse(figure.dataset.film);
  const lines = [...figure.querySelectorAll(".cache-line")];
  return { figure, cells, stores, fates, lines, elements: figure.querySelectorAll(".cache-line i") };
}

function nextMiss({ fates }, from) {
  return fates.findIndex((fate, at) => at >= from && fate !== HIT);
}

/** The cache as it is after `count` accesses. */
function drawRun({ figure, cells, stores, fates, lines, elements }, count) {
  const lineLength = elements.length / lines.length;
  const fetches = lines.map(() => 0);
  const held = new Set();
  let misses = 0;
  for (let at = 0; at < count; at++) {
    if (fates[at] === HIT) continue;
    const line = Math.floor(cells[at] / lineLength);
    held.delete(fates[at]);
    held.add(line);
    fetches[line]++;
    misses++;
  }
  lines.forEach((line, n) => {
    const shade = String(Math.min(fetches[n], DARKEST));
    if (line.dataset.fetches !== shade) line.dataset.fetches = shade;
    line.classList.toggle("held", held.has(n));
  });

  const element = elements[cells[count - 1]];
  const fate = fates[count - 1] === HIT ? "hit" : "miss";
  figure.querySelector("i[class]")?.removeAttribute("class");
  element?.classList.add(fate);
  const counted = (n, one, many) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
  figure.querySelector(".counts").textContent =
    `So far ${counted(count - misses, "hit", "hits")}, ${counted(misses, "miss", "misses")}`;
  figure.querySelector(".now").textContent =
    element ? `${stores[count - 1] ? "store" : "load"} ${element.title}: ${fate}` : "";
}
