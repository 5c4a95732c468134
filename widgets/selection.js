// Lighting up what belongs together. irlab/render/links.py explains data-is and data-of.

import { scrollWithin } from "./scrolling.js";

const tokensOf = (element) => element.dataset.of?.split(" ") ?? [];

export class Selection {
  constructor(root) {
    this.root = root;
    this.element = null;
    this.same = null;
    this.of = [];
    this.version = null;
  }

  /** Select `element`, or nothing if it is selected already or is null. */
  toggle(element) {
    const isSelected = element === this.element && element?.dataset.is === this.same;
    this.element = isSelected ? null : element;
    this.same = this.element?.dataset.is ?? null;
    this.of = this.element ? tokensOf(this.element) : [];
    this.light();
    this.reveal();
  }

  /** After a paint. A line's number means nothing in another kernel, but a step or tensor stays. */
  refresh() {
    const panel = this.root.querySelector("[data-version]");
    const { version } = panel?.dataset ?? {};
    if (version !== this.version && this.same?.startsWith("L")) this.toggle(null);
    this.version = version;
    this.light();
  }

  light() {
    for (const element of this.root.querySelectorAll("[data-is]")) {
      const { is } = element.dataset;
      const isLit =
        this.same !== null &&
        (is === this.same || this.of.includes(is) || tokensOf(element).includes(this.same));
      element.toggleAttribute("data-lit", isLit);
    }
  }

  /** Bring the first lit line of each other listing into view. */
  reveal() {
    for (const listing of this.root.querySelectorAll(".listing")) {
      const line = listing.querySelector(".hot[data-lit]") ?? listing.querySelector("[data-lit]");
      if (line && !listing.contains(this.element)) scrollWithin(listing, line);
    }
  }
}
