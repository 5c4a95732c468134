// The IR editor: a textarea with line numbers and indentation. Python draws it, and hears the text
// only when it is run. Until then the typing is kept here, so that no repaint can lose it.

const INDENT = "    ";
/** For each draft: its text, caret and scroll position, and the last mistake that was shown. */
const drafts = new Map();
/** The draft that each textarea holds. A paint may reuse one for another stage. */
const held = new WeakMap();

export function listenToEditor(root) {
  const note = ({ target }) => target.dataset?.draft && remember(target);
  for (const type of ["input", "scroll", "focusout"]) root.addEventListener(type, note, true);
}

/** After a paint: put the typing back, and go to a new mistake. */
export function restoreEditor(root, mayFocus) {
  const area = root.querySelector("[data-draft]");
  if (!area) return;
  const { draft, mistake, line } = area.dataset;
  const kept = drafts.get(draft);
  if (held.get(area) !== draft) {
    held.set(area, draft);
    area.value = kept?.text ?? area.defaultValue;
    area.setSelectionRange(...(kept?.selection ?? [0, 0]));
    if (mayFocus && !kept) area.focus({ preventScroll: true });
    area.scrollTop = kept?.scrollTop ?? 0;
  }
  if (line && mistake !== kept?.mistake) goToLine(area, Number(line), mayFocus);
  remember(area);
}

function remember(area) {
  const { value: text, scrollTop, selectionStart, selectionEnd } = area;
  const { draft, mistake, line } = area.dataset;
  if (held.get(area) !== draft) return;
  drafts.set(draft, { text, scrollTop, mistake, selection: [selectionStart, selectionEnd] });
  // Once the text has changed, the mistake's number may mean another line.
  const marked = text === area.defaultValue ? Number(line ?? 0) : 0;
  const numbers = area.previousElementSibling;
  const wanted = text.split("\n").map((_, n) => (n + 1 === marked ? `✕ ${n + 1}` : n + 1)).join("\n");
  if (numbers.textContent !== wanted) numbers.textContent = wanted;
  numbers.style.translate = `0 ${-scrollTop}px`;
  area.style.setProperty("--marked", marked || -9);
}

function goToLine(area, number, mayFocus) {
  const lines = area.value.split("\n");
  const start = lines.slice(0, number - 1).reduce((sum, line) => sum + line.length + 1, 0);
  const caret = start + indentOf(lines[number - 1] ?? "").length;
  area.setSelectionRange(caret, caret);
  if (mayFocus) area.focus({ preventScroll: true });
  area.scrollTo(0, number * parseFloat(getComputedStyle(area).lineHeight) - area.clientHeight / 2);
}

/** Whether the key did something other than what a textarea does with it. */
export function handleEditorKey({ key, target: area, shiftKey, ctrlKey, metaKey, altKey, isComposing }) {
  const run = area.closest(".view").querySelector("[data-sends-text]");
  if (isComposing || altKey) return false;
  if (key === "Enter" && (ctrlKey || metaKey || shiftKey)) run.click();
  else if (key === "Escape") run.focus(); // Tab indents, so this is the way out
  else if (key === "Enter") startLine(area);
  else if (key === "Tab" && !ctrlKey && !metaKey) indent(area, shiftKey);
  else return false;
  return true;
}

const indentOf = (line) => line.match(/^ */)[0];
const lineStart = (area) => area.value.slice(0, area.selectionStart).lastIndexOf("\n") + 1;

function startLine(area) {
  const line = area.value.slice(lineStart(area), area.selectionStart);
  type(area, `\n${indentOf(line)}${line.trimEnd().endsWith(":") ? INDENT : ""}`);
}

function indent(area, isOutward) {
  const { value, selectionStart: from, selectionEnd: to } = area;
  if (from === to && !isOutward) return type(area, INDENT);
  const start = lineStart(area);
  const end = `${value}\n`.indexOf("\n", Math.max(to - 1, from));
  const old = value.slice(start, end);
  const moved = isOutward ? old.replace(/^ {1,4}/gm, "") : old.replace(/^(?=.)/gm, INDENT);
  if (moved === old) return;
  area.setSelectionRange(start, end);
  type(area, moved);
  const caret = Math.max(from + moved.length - old.length, start);
  area.setSelectionRange(...(from === to ? [caret, caret] : [start, start + moved.length]));
}

/** Unlike setting the value, this leaves Ctrl+Z working. */
function type(area, text) {
  if (document.execCommand("insertText", false, text)) return;
  area.setRangeText(text, area.selectionStart, area.selectionEnd, "end");
  remember(area);
}
