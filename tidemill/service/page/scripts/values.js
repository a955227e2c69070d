// How values are read, written and ordered. No integer is ever rounded.

const TEXT_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const LONG_INTEGER = /^-?\d{16,}$/;
const DIGITS = "\0digits";
const UNKNOWN = "–";
const LONGEST_CELL = 2000;

/** JSON.parse would round long integers, so they pass through it as text, and come out as BigInt. */
function parseExactly(json) {
  if (!/\d{16}/.test(json)) return JSON.parse(json);
  const wrap = (token) => (LONG_INTEGER.test(token) ? JSON.stringify({ [DIGITS]: token }) : token);
  return JSON.parse(json.replace(TEXT_OR_NUMBER, wrap), (_, value) =>
    value?.[DIGITS] ? BigInt(value[DIGITS]) : value,
  );
}

function toJson(value) {
  if (typeof value === "bigint") return String(value);
  if (Array.isArray(value)) return `[${value.map(toJson).join(", ")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  return `{${Object.entries(value)
    .map(([name, each]) => `${toJson(name)}: ${toJson(each)}`)
    .join(", ")}}`;
}

const numberFormat = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (number) => (number == null ? UNKNOWN : format(number));
};
const whole = numberFormat({ maximumFractionDigits: 0 });
const brief = numberFormat({ notation: "compact", maximumSignificantDigits: 3 });
const significant = numberFormat({ maximumSignificantDigits: 6 });
const twoPlaces = numberFormat({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
const perSecond = (rate) => (rate == null ? UNKNOWN : `${brief(rate < 10 ? rate.toFixed(1) : rate)}/s`);
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function inUnits(amount, units) {
  const [size, unit] = units.findLast(([size]) => amount >= size) ?? units[0];
  return `${whole(Math.floor(amount / size))} ${unit}`;
}
const bytes = (count) =>
  inUnits(count, [
    [1, "B"],
    [1e3, "kB"],
    [1e6, "MB"],
    [1e9, "GB"],
  ]);
const duration = (seconds) =>
  inUnits(seconds, [
    [1, "s"],
    [60, "min"],
    [3600, "h"],
    [86400, "d"],
  ]);

const isNumeric = (type) => /^(U?Int|Float|Decimal)/.test(type);
const isNested = (type) => /^(List|Array|Struct)/.test(type);
const isTime = (type) => type.startsWith("Date");

function fromBase64(encoded) {
  const raw = Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
  const escaped = (character) => `\\x${character.charCodeAt(0).toString(16).padStart(2, "0")}`;
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(raw).replace(/[\0-\x08\x0b-\x1f\x7f]/g, escaped);
  } catch {
    return atob(encoded).replace(/[^ -~]/g, escaped);
  }
}

/** A key is a name rather than an amount: the year 2024 is not 2,024. */
function displayed(value, type, isKey = false) {
  if (value == null) return "null";
  if (type === "Binary") return fromBase64(value);
  if (typeof value === "string") return value;
  if (isKey || !isNumeric(type)) return toJson(value);
  if (!type.startsWith("Float")) return whole(value);
  const size = Math.abs(Number(value));
  if (size >= 1e15 || (size && size < 1e-6)) return Number(value).toExponential(4);
  return (size && size < 1 ? significant : twoPlaces)(value);
}

function cell(value, type, isKey = false) {
  const clipped = (text) => (text.length > LONGEST_CELL ? `${text.slice(0, LONGEST_CELL)}…` : text);
  const text = clipped(displayed(value, type, isKey));
  const kinds = [isNumeric(type) && "number", isKey && "key", value == null && "null", type === "Binary" && "code"];
  const title = type.startsWith("Float") ? value : text.length > 30 ? text : null;
  return html("td", { class: kinds.filter(Boolean).join(" "), title }, text);
}

/** Something that `<` orders as the job orders the value. */
function comparable(value, type) {
  if (type === "Binary") return atob(value);
  if (type.startsWith("Decimal")) return BigInt(String(value).replace(".", ""));
  if (type.startsWith("Duration")) return Number(value.replace(/[A-Z]/g, ""));
  if (type.startsWith("Enum")) return type.indexOf(`'${value}'`);
  if (isTime(type)) return Date.parse(value);
  return typeof value === "object" ? toJson(value) : value;
}

/** Nulls come last, in either direction. */
function compareValues(left, right, type, descending) {
  if (left == null || right == null) return (left == null) - (right == null);
  const [a, b] = [comparable(left, type), comparable(right, type)];
  return ((a > b) - (a < b)) * (descending ? -1 : 1);
}
