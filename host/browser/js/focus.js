// Focuses this field and selects what it holds, so that typing replaces that. A field that takes no
// keys, such as a list or a date, is given its value at once.
function (text) {
  if (!this.isConnected) return { problem: "stale" };
  if (this.matches?.(":disabled")) return { problem: "is disabled" };
  if (this.readOnly) return { problem: "is read-only" };
  const set = () => {
    for (const type of ["input", "change"]) this.dispatchEvent(new Event(type, { bubbles: true }));
    return { done: true };
  };

  if (this instanceof HTMLSelectElement) {
    const options = [...this.options].filter((option) => !option.matches(":disabled"));
    const option = options.find((it) => it.label === text) ?? options.find((it) => it.value === text);
    if (!option) return { problem: `has no such option, only ${JSON.stringify(options.slice(0, 50).map((it) => it.label))}` };
    this.selectedIndex = option.index;
    return set();
  }
  const isInput = this instanceof HTMLInputElement;
  const formats = {
    date: "ISO format, such as 2030-01-31",
    time: "ISO format, such as 14:30",
    "datetime-local": "ISO format, such as 2030-01-31T14:30",
    month: "ISO format, such as 2030-01",
    week: "ISO format, such as 2030-W05",
    color: "one such as #ff8800",
    range: "a number that fits its min, max and step",
  };
  if (isInput && Object.hasOwn(formats, this.type)) {
    const before = this.value;
    this.value = text;
    if (this.value === text || this.value === text.toLowerCase()) return set();
    this.value = before;
    return { problem: `takes no such value, since its type is ${this.type}; give ${formats[this.type]}` };
  }

  const isField = this instanceof HTMLTextAreaElement
    || (isInput && /^(text|search|url|tel|email|password|number)$/.test(this.type));
  if (!isField && !this.isContentEditable) return { problem: "is no field to type in" };
  this.focus();
  const focused = this.getRootNode().activeElement;
  if (focused !== this && !(this.isContentEditable && focused?.contains(this))) {
    return { problem: "does not take the focus" };
  }
  if (isField) this.select();
  else getSelection().selectAllChildren(this);
  return { isPassword: isInput && this.type === "password" };
}
