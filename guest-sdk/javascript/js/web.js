// The web's globals that scripts commonly expect.

import native from "toolcell:native";

const text = (value) => `${value}`.toWellFormed();
const bytesOf = (data) =>
  ArrayBuffer.isView(data)
    ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength)
    : new Uint8Array(data);

export class TextEncoder {
  encoding = "utf-8";

  encode(input = "") {
    return native.encode(text(input));
  }
}

export class TextDecoder {
  encoding = "utf-8";
  #held = [];
  #hasBegun = false;

  constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    if (!/^utf-?8$/i.test(label)) throw new RangeError(`only utf-8 can be decoded, not ${label}`);
    Object.assign(this, { fatal, ignoreBOM });
  }

  decode(data = [], { stream = false } = {}) {
    const bytes = this.#held.length
      ? Uint8Array.from([...this.#held, ...bytesOf(data)])
      : bytesOf(data);
    // The last character may go on in the next piece.
    const lead = bytes.findLastIndex((byte) => byte >> 6 !== 2);
    const end =
      stream && lead >= 0 && bytes.length - lead < Math.clz32(~bytes[lead] << 24)
        ? lead
        : bytes.length;
    const decoded = native.decode(bytes.subarray(0, end), this.fatal);
    if (decoded === undefined) throw new TypeError("the data is not valid utf-8");
    const keepsMark = this.ignoreBOM || this.#hasBegun;
    [this.#held, this.#hasBegun] = [bytes.slice(end), stream && (this.#hasBegun || end > 0)];
    return keepsMark ? decoded : decoded.replace(/^\ufeff/, "");
  }
}

// Ties a URL's parameters to it.
const owners = new WeakMap();

export class URLSearchParams {
  #query = "";

  constructor(source = "") {
    if (typeof source !== "object") this.#query = text(source).replace(/^\?/, "");
    else this.#keep([...(source[Symbol.iterator] ? source : Object.entries(source))]);
  }

  #pairs() {
    return native.parseQuery(owners.get(this)?.search.slice(1) ?? this.#query);
  }

  #keep(pairs) {
    this.#query = written(pairs);
    if (owners.has(this)) owners.get(this).search = this.#query;
  }

  get size() {
    return this.#pairs().length;
  }

  append(name, value) {
    this.#keep([...this.#pairs(), [name, value]]);
  }

  delete(name, value) {
    this.#keep(this.#pairs().filter((pair) => !matches(pair, name, value)));
  }

  set(name, value) {
    const first = this.#pairs().findIndex((pair) => matches(pair, name));
    const others = this.#pairs().filter((pair) => !matches(pair, name));
    this.#keep(others.toSpliced(first < 0 ? others.length : first, 0, [name, value]));
  }

  get(name) {
    return this.getAll(name)[0] ?? null;
  }

  getAll(name) {
    return this.#pairs().flatMap((pair) => (matches(pair, name) ? pair[1] : []));
  }

  has(name, value) {
    return this.#pairs().some((pair) => matches(pair, name, value));
  }

  sort() {
    this.#keep(this.#pairs().sort(([one], [other]) => (one > other) - (one < other)));
  }

  forEach(visit) {
    this.#pairs().forEach(([name, value]) => visit(value, name, this));
  }

  entries() {
    return this.#pairs().values();
  }

  keys() {
    return this.entries().map(([name]) => name);
  }

  values() {
    return this.entries().map(([, value]) => value);
  }

  [Symbol.iterator]() {
    return this.entries();
  }

  toString() {
    return written(this.#pairs());
  }
}

const matches = (pair, name, value) =>
  pair[0] === text(name) && (value === undefined || pair[1] === text(value));
const written = (pairs) =>
  pairs.map((pair) => pair.map((part) => native.escapeQuery(text(part))).join("=")).join("&");

function valid(parts, given) {
  if (!parts) throw new TypeError(`Invalid URL: ${given}`);
  return parts;
}

export class URL {
  #parts;
  searchParams = new URLSearchParams();

  constructor(address, base) {
    this.#parts = valid(
      native.parseUrl(text(address), base === undefined ? base : text(base)),
      address,
    );
    owners.set(this.searchParams, this);
  }

  static canParse(address, base) {
    return !!native.parseUrl(text(address), base === undefined ? base : text(base));
  }

  static parse(address, base) {
    return URL.canParse(address, base) ? new URL(address, base) : null;
  }

  static {
    for (const part of "href origin protocol username password host hostname port pathname search hash".split(
      " ",
    )) {
      Object.defineProperty(this.prototype, part, {
        get() {
          return this.#parts[part];
        },
        set(value) {
          this.#parts = valid(native.changeUrl(this.href, part, text(value)), value);
        },
      });
    }
  }

  toString() {
    return this.href;
  }

  toJSON() {
    return this.href;
  }
}

export const crypto = {
  getRandomValues: (array) => (bytesOf(array).set(native.random(array.byteLength)), array),
  randomUUID() {
    const bytes = native.random(16);
    [bytes[6], bytes[8]] = [(bytes[6] & 0x0f) | 0x40, (bytes[8] & 0x3f) | 0x80];
    const digits = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
    return digits.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  },
};

export function structuredClone(original) {
  const copies = new Map();
  const clone = (value) => {
    if (typeof value === "function" || typeof value === "symbol")
      throw new DOMException(`a ${typeof value} cannot be cloned`, "DataCloneError");
    if (Object(value) !== value) return value;
    if (copies.has(value)) return copies.get(value);
    if (value instanceof Date || value instanceof RegExp) return new value.constructor(value);
    if (value instanceof Error)
      return Object.assign(new (globalThis[value.name] ?? Error)(value.message), {
        stack: value.stack,
      });
    if (value instanceof ArrayBuffer || ArrayBuffer.isView(value)) return value.slice();
    const copy = Array.isArray(value)
      ? Array(value.length)
      : value instanceof Map
        ? new Map()
        : value instanceof Set
          ? new Set()
          : {};
    copies.set(value, copy);
    if (value instanceof Map) value.forEach((item, key) => copy.set(clone(key), clone(item)));
    else if (value instanceof Set) value.forEach((item) => copy.add(clone(item)));
    else
      for (const [key, item] of Object.entries(value))
        Object.defineProperty(copy, key, {
          value: clone(item),
          writable: true,
          enumerable: true,
          configurable: true,
        });
    return copy;
  };
  return clone(original);
}
