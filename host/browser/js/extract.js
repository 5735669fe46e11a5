// Returns the elements of this frame that match a selector, also within open shadow roots. Their
// texts together have at most `room` characters.
({ selector, room }) => {
  const MAX_SPAN = 1000;
  const OVERHEAD = 40;
  let truncated = false;
  // A form's fields hide its own properties by their names, so these are read from the prototypes.
  const read = (kind, name, node) => Object.getOwnPropertyDescriptor(kind.prototype, name).get.call(node);
  const shadowOf = (element) => read(Element, "shadowRoot", element);

  const take = (text, overhead = 1) => {
    const part = text.slice(0, Math.max(room, 0));
    room -= part.length + overhead;
    truncated ||= part.length < text.length || room < 0;
    return part;
  };

  function* descendants(root) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_ELEMENT);
    while (walker.nextNode()) {
      const element = walker.currentNode;
      yield element;
      if (shadowOf(element)) yield* descendants(shadowOf(element));
    }
  }

  // innerText knows what is hidden and where lines end, but stops at shadow roots and slots.
  const isComposed = (element) => shadowOf(element) || element instanceof HTMLSlotElement;
  const textOf = (node) => {
    if (node instanceof Text) return node.data.replace(/\s+/g, " ");
    if (!(node instanceof HTMLElement)) return node instanceof Element ? node.textContent : "";
    if (!isComposed(node) && !descendants(node).some(isComposed)) {
      return read(HTMLElement, "innerText", node);
    }
    const slotted = node instanceof HTMLSlotElement ? node.assignedNodes({ flatten: true }) : [];
    const children = slotted.length ? slotted : read(Node, "childNodes", shadowOf(node) ?? node);
    const parts = [...children].map((child) => {
      const display = child instanceof Element ? getComputedStyle(child).display : "inline";
      if (display === "none") return "";
      return /^(inline|contents)/.test(display) ? textOf(child) : `\n${textOf(child)}\n`;
    });
    return parts.join("").replace(/ *\n[\n ]*/g, "\n");
  };

  const rowsOf = (table) => {
    const rows = [...table.rows].map(() => []);
    for (const [top, row] of [...table.rows].entries()) {
      let left = 0;
      const rowsBelow = row.parentNode.rows.length - row.sectionRowIndex;
      for (const cell of row.cells) {
        while (rows[top][left] !== undefined) left++;
        const text = textOf(cell).trim();
        const height = Math.min(cell.rowSpan || rowsBelow, rowsBelow, rows.length - top);
        for (let down = 0; down < height && !truncated; down++) {
          for (let right = 0; right < Math.min(cell.colSpan, MAX_SPAN); right++) {
            rows[top + down][left + right] = take(text, 3);
          }
        }
        if (truncated) break;
      }
      // The row that did not fit is left out, since half of a value would be a wrong one.
      if (truncated) rows.length = top;
      if (truncated) break;
    }
    return rows.map((cells) => Array.from(cells, (text) => text ?? ""));
  };

  const describe = (element) => {
    const found = { tag: take(read(Element, "localName", element), OVERHEAD) };
    if (element instanceof HTMLTableElement) found.rows = rowsOf(element);
    // Many frameworks copy what is typed into the attribute, so a password's is left out as well.
    const isPassword = element instanceof HTMLInputElement && element.type === "password";
    const attributes = [...read(Element, "attributes", element)].filter((it) => !isPassword || it.name !== "value");
    found.attributes = Object.fromEntries(attributes.map((it) => [take(it.name), take(it.value)]));
    const url = element.currentSrc || element.href || element.src;
    if (url && typeof url === "string") found.url = take(url);
    if (element instanceof HTMLImageElement) found.size = [element.naturalWidth, element.naturalHeight];
    if (!isPassword && matches(element, "input, textarea, select")) {
      found.value = matches(element, "[type=checkbox], [type=radio]") ? element.checked : take(element.value);
    }
    found.text = take(textOf(element).trim());
    return found;
  };

  const matches = (element, selector) => Element.prototype.matches.call(element, selector);
  try {
    document.createDocumentFragment().querySelector(selector);
  } catch {
    return { badSelector: `${JSON.stringify(selector.slice(0, 200))} is no CSS selector` };
  }
  const elements = [];
  for (const element of descendants(document)) {
    if (matches(element, selector)) elements.push(describe(element));
    if (truncated) break;
  }
  return { matches: { elements, room: Math.max(room, 0), truncated } };
}
