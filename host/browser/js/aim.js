// Brings this node into view, and returns a point of it that a click would reach: one of its boxes,
// and a place within that from 0 to 1. An option of a list has no box, and is chosen at once.
function () {
  if (!this.isConnected) return { problem: "stale" };
  const element = this instanceof Element ? this : (this.parentElement ?? this.getRootNode().host);
  if (element.closest(":disabled:not(fieldset)")) return { problem: "is disabled" };
  const list = element instanceof HTMLOptionElement && element.closest("select");
  if (list) {
    element.selected = !(list.multiple && element.selected);
    for (const type of ["input", "change"]) list.dispatchEvent(new Event(type, { bubbles: true }));
    return { done: true };
  }

  const range = document.createRange();
  if (element !== this) range.selectNode(this);
  const reaches = (hit) => element.contains(hit) || [...(element.labels ?? [])].some((label) => label.contains(hit))
    || [...element.querySelectorAll("slot")].some((slot) => hit === element.getRootNode().host
      || slot.assignedElements({ flatten: true }).some((slotted) => slotted.contains(hit)));
  let cover;
  for (const block of ["nearest", "center"]) {
    element.scrollIntoView({ block, inline: block, behavior: "instant" });
    for (const [box, rect] of [...(element === this ? element : range).getClientRects()].entries()) {
      // Only the part within the window can be clicked.
      const left = Math.max(rect.left, 0), right = Math.min(rect.right, innerWidth);
      const top = Math.max(rect.top, 0), bottom = Math.min(rect.bottom, innerHeight);
      if (left >= right || top >= bottom) continue;
      const x = (left + right) / 2, y = (top + bottom) / 2;
      const hit = element.getRootNode().elementFromPoint(x, y);
      if (reaches(hit)) return { box, x: (x - rect.left) / rect.width, y: (y - rect.top) / rect.height };
      cover ??= hit;
    }
  }
  if (!cover) return { problem: "is not visible" };
  return { problem: `is covered by <${cover.localName}> ${JSON.stringify(cover.textContent.trim().slice(0, 80))}` };
}
