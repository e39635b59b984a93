// Keys, values and headers.
import { size } from "./format.js";
import { html, useMemo, useState } from "./html.js";
import { tell } from "./outcomes.js";
import { badge, Notice, Text } from "./parts.js";
import { hasControls, visible } from "./spaces.js";

/** A browser lays out no more than this quickly. The rest is a click away. */
const SHOWN_CHARACTERS = 200_000;
const HEX_BYTES = 32 << 10;

const bytesOf = (data) =>
  data.base64 == null ? new TextEncoder().encode(data.text) : Uint8Array.from(atob(data.base64), (letter) => letter.charCodeAt(0));

export function brief(data, most = 160) {
  if (data == null) return html`<em class="muted">null</em>`;
  if (data.masked === "whole") return badge("hidden");
  const text = data.decoded ?? data.text ?? data.base64;
  if (!text) return html`<em class="muted">empty</em>`;
  return html`${data.base64 && !data.decoded && html`${badge("base64")} `}<${Text} text=${visible(text)} most=${most} isCode />`;
}

const withLetters = (text) => text.replace(/\\(?:u([0-9a-f]{4})|.)/gi, (escape, code) => {
  const letter = code && String.fromCharCode(parseInt(code, 16));
  return letter && /\p{L}/u.test(letter) ? letter : escape;
});

/** Changes only escaped letters and the white space between tokens, so every number keeps its digits. */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  let depth = 0;
  const newLine = (change) => `\n${"  ".repeat(Math.min((depth += change), 40))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    return token === ":" ? ": " : withLetters(token.trim());
  });
}

function hex(bytes) {
  const [width, lines] = [innerWidth < 760 ? 8 : 16, []];
  for (let at = 0; at < bytes.length; at += width) {
    const row = [...bytes.subarray(at, at + width)];
    const pairs = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const letters = row.map((byte) => (byte > 31 && byte < 127 ? String.fromCharCode(byte) : "·")).join("");
    lines.push(`${at.toString(16).padStart(6, "0")} ${pairs.padEnd(width * 3)}${letters}`);
  }
  return lines.join("\n");
}

function download(bytes, name) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** The newer clipboard is not there on plain HTTP, where a worker often is. */
function copy(text) {
  const give = (event) => (event.clipboardData.setData("text/plain", text), event.preventDefault());
  document.addEventListener("copy", give);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", give);
  tell(isCopied ? "Copied." : { tone: "bad", text: "This browser allows no copying. Select the text, or download it." });
}

function Viewer({ data, name }) {
  const raw = data.text ?? data.base64;
  const bytes = useMemo(() => bytesOf(data), [raw]);
  const pretty = useMemo(() => indented(data.decoded ?? data.text ?? ""), [raw, data.decoded]);
  const forms = [pretty && "Pretty", data.text == null ? "Base64" : "Raw", "Hex"].filter(Boolean);
  const [chosen, setForm] = useState(null);
  const [parts, setParts] = useState(1);
  const form = forms.includes(chosen) ? chosen : !pretty && hasControls(data.text ?? "") ? "Hex" : forms[0];
  const whole = form === "Pretty" ? pretty : raw;
  const hasMore = form === "Hex" ? bytes.length > parts * HEX_BYTES : whole.length > parts * SHOWN_CHARACTERS;
  const shown = useMemo(
    () => (form === "Hex" ? hex(bytes.subarray(0, parts * HEX_BYTES)) : whole.slice(0, parts * SHOWN_CHARACTERS)),
    [form, whole, parts]);
  return html`<div class="viewer">
    <div class="switch">
      ${forms.map((one) => html`<button type="button" aria-pressed=${String(one === form)} onClick=${() => setForm(one)}>${one}</button>`)}
      <span class="muted">${size(bytes.length)}${data.decoded ? ", decoded" : data.base64 && ", not UTF-8"}${data.masked && ", with fields hidden"}</span>
      <button type="button" onClick=${() => copy(form === "Hex" ? hex(bytes) : form === "Pretty" ? (data.decoded ?? raw) : raw)}>Copy</button>
      <button type="button" onClick=${() => download(bytes, name)}>Download</button>
    </div>
    ${data.undecoded && html`<p class="muted">Not decoded: ${data.undecoded}.</p>`}
    <pre class="payload ${form.toLowerCase()}" tabindex="0">${shown}</pre>
    ${hasMore && html`<button type="button" onClick=${() => setParts(parts * 4)}>This is only its start. Show more of it</button>`}
  </div>`;
}

export const shownText = (text) => html`<pre tabindex="0">${(indented(text) ?? text).slice(0, SHOWN_CHARACTERS)}</pre>`;

/** `name` is that of the file that it is saved as. */
export const payload = (data, name) => ((data?.text || data?.base64) && data.masked !== "whole" ? html`<${Viewer} data=${data} name=${name} />` : html`<p>${brief(data)}${data?.masked && " Its fields cannot be told apart, so all of it is hidden."}</p>`);

export const headers = (list) => list.length
  ? html`<dl>${list.map(({ name, value }) => html`<div><dt>${name}</dt><dd>${brief(value)}</dd></div>`)}</dl>`
  : html`<p class="muted">It has no headers.</p>`;

/** All of a message. */
export const content = (message, name) => html`<div class="content">
  ${message.cut && html`<${Notice} tone="warn">It is too large to be shown whole, so this is only its start.<//>`}
  <h3>Key</h3>${message.key?.base64 ? payload(message.key, `${name}.key`) : html`<p>${brief(message.key, 1000)}</p>`}
  <h3>Value</h3>${payload(message.value, `${name}.value`)}
  <h3>Headers</h3>${headers(message.headers)}
</div>`;
