// Numbers, times and untrusted text, as a person reads them.

/** @param {number | null} usd */
export function dollars(usd) {
  if (usd === null) return "unpriced";
  if (usd > 0 && usd < 0.00005) return "<$0.0001";
  const digits = usd === 0 || usd >= 0.1 ? 2 : 4;
  return `$${usd.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} number */
export const count = (number) => compact.format(number);

/** @param {{input_tokens: number, output_tokens: number}} usage */
export const tokens = (usage) => `${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out`;

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
  return `${Math.floor(seconds / 86_400)} days`;
}

/** @param {number} ts */
export function relative(ts) {
  const seconds = ts - Date.now() / 1000;
  const size = Math.abs(seconds);
  if (size < 60) return seconds > 5 ? "in under a minute" : "just now";
  const [unit, name] = size < 3600 ? [60, "min"] : size < 172_800 ? [3600, "h"] : [86_400, "days"];
  const amount = `${Math.round(size / unit)} ${name}`;
  return seconds < 0 ? `${amount} ago` : `in ${amount}`;
}

/** @param {{agent: string, version: number | null, node: string}} run */
export function who({ agent, version, node }) {
  const name = agent && version ? `${agent}@${version}` : agent;
  return node && name ? `${node} (${name})` : node || name;
}

/** @param {unknown} value */
export const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""));

/** Names the characters that hide or reorder text, for what a person approves. @param {string} text */
export const revealed = (text) =>
  text.replace(/(?![\t\n]|\r\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => {
    return `⟨U+${Number(character.codePointAt(0)).toString(16).toUpperCase().padStart(4, "0")}⟩`;
  });

/** @param {string} text */
// biome-ignore lint/suspicious/noControlCharactersInRegex: that is what starts one.
export const withoutEscapes = (text) => text.replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "");
