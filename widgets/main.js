// The front end of irlab's widgets. Python writes the HTML; this shows it and reports clicks.

import { connect } from "./channel.js";
import { listenToControls } from "./controls.js";
import { listenToEditor, restoreEditor } from "./editor.js";
import { Player } from "./film.js";
import { listenToKeys } from "./keyboard.js";
import { Selection } from "./selection.js";
import { morph } from "./morph.js";
import { askForNews } from "./news.js";
import { revealFocus } from "./scrolling.js";

const REGIONS = ["status", "schedule", "tabs", "panel"];

function render({ model, el }) {
  const root = document.createElement("div");
  root.className = model.get("_status") ? "irlab live explorer" : "irlab live";
  const regions = REGIONS.map((name) => {
    const element = root.appendChild(document.createElement("div"));
    element.className = `region-${name}`;
    return { name, element, html: "" };
  });
  const frame = el.appendChild(document.createElement("div"));
  frame.className = "irlab-frame";
  frame.append(root);

  const selection = new Selection(root);
  const player = new Player(root);
  const channel = connect(model, root, () => paint(true));

  // While clicks are on their way, the controls already show a later state than Python's HTML.
  function paint(resetControls = false) {
    if (channel.isWaiting()) return;
    const focused = document.activeElement?.dataset?.do;
    const hadFocus = root.contains(document.activeElement);
    for (const region of regions) {
      const html = model.get(`_${region.name}`);
      if (html === region.html && !(resetControls && region.name === "schedule")) continue;
      region.html = html;
      morph(region.element, html);
    }
    if (hadFocus) keepFocus(root, focused);
    restoreEditor(root, hadFocus);
    revealFocus(root);
    selection.refresh();
    player.refresh();
    removeStill(model.get("_still_id"));
  }

  // One message may change several regions, and they are painted together.
  let isQueued = false;
  function queuePaint() {
    if (isQueued) return;
    isQueued = true;
    queueMicrotask(() => {
      isQueued = false;
      paint();
    });
  }

  for (const name of REGIONS) model.on(`change:_${name}`, queuePaint);
  listenToControls(root, channel, selection);
  listenToKeys(root, selection);
  listenToEditor(root);
  const stopAsking = askForNews(model);
  paint();
  // Scrolling needs a layout, which a cell that is off screen does not have yet.
  const resizes = new ResizeObserver(() => revealFocus(root));
  resizes.observe(root);

  return () => {
    for (const name of REGIONS) model.off(`change:_${name}`, queuePaint);
    resizes.disconnect();
    player.pause();
    channel.close();
    stopAsking();
  };
}

/** Follow a control that moved. If it is gone, stay in the widget, so that keys still reach it. */
function keepFocus(root, action) {
  if (document.activeElement?.dataset?.do === action && root.contains(document.activeElement)) return;
  const same = [...root.querySelectorAll("[data-do]")].find((x) => x.dataset.do === action);
  const fallback = root.contains(document.activeElement) ? null : root.querySelector("[aria-selected=true]");
  (same ?? fallback)?.focus({ preventScroll: true });
}

/** The static copy is for pages with no kernel. It stays in the saved notebook. */
function removeStill(id) {
  for (const still of document.querySelectorAll(`[data-still="${id}"]`)) still.replaceChildren();
}

export default { render };
