// Number and text formatting.

const MAX_TITLE_LINES = 6;
// A name may be broken after a separator, or before an opening bracket.
const BREAK_POINTS = /(?<=[\s_,:])|(?=[[(])/u;

const getExponent = (value) => Math.floor(Math.log10(Math.abs(value)) + 1e-6);

const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

/** Round `value` to a multiple of 10 ** lastDigit. Zero has no minus sign. */
function formatNumber(value, lastDigit) {
  if (Math.abs(value) < 0.5 * 10 ** lastDigit) value = 0;
  const isFixed = lastDigit <= 3 && (lastDigit >= -7 || getExponent(value) >= -3);
  if (isFixed) return value.toFixed(clamp(-lastDigit, 0, 20));
  if (value === 0) return "0";
  return value.toExponential(clamp(getExponent(value) - lastDigit, 0, 16)).replace("e+", "e");
}

/** Return at least two, and about `count`, round values in a range, as [value, label]. */
function computeTicks([low, high], count, offset = 0) {
  const roughStep = (high - low) / count;
  const step = [1, 2, 5, 10]
    .map((mantissa) => mantissa * 10 ** getExponent(roughStep))
    .find((candidate) => candidate >= 0.8 * roughStep);
  const first = Math.ceil((low - offset) / step - 1e-9);
  const length = Math.floor((high - offset) / step + 1e-9) - first + 1;
  if (length < 2) return computeTicks([low, high], 2 * count, offset);
  return Array.from({ length }, (_, i) => {
    const value = (first + i) * step;
    return [offset + value, formatNumber(value, getExponent(step))];
  });
}

/** Return an axis's title, and the offset to subtract if its ticks share four leading digits. */
function computeAxisLabel({ name, range: [low, high] }) {
  const lastDigit = getExponent(high - low) + 1;
  if (getExponent(low) - lastDigit < 3) return { title: name, offset: 0 };
  const text = formatNumber(Math.abs(low + high) / 2, lastDigit);
  return { title: `${name} ${low > 0 ? "−" : "+"} ${text}`, offset: Math.sign(low) * Number(text) };
}

const textContext = document.createElement("canvas").getContext("2d");
textContext.font = getComputedStyle(document.body).font.replace(/[\d.]+px/, "12px");

/** Return the width in pixels of `text` in the font of the plots. */
const measureText = (text) => textContext.measureText(text).width;

/** Break `text` into lines of at most `width` pixels. If it is too long, omit the middle. */
function wrapText(text, width) {
  const tokens = text
    .split(BREAK_POINTS)
    .flatMap((token) => (measureText(token) > width ? [...token] : [token]));
  const lines = [tokens.shift()];
  for (const token of tokens) {
    if (measureText(lines.at(-1) + token) > width) lines.push(token);
    else lines[lines.length - 1] += token;
  }
  if (lines.length > MAX_TITLE_LINES) lines.splice(1, lines.length - MAX_TITLE_LINES + 1, "…");
  return lines;
}
