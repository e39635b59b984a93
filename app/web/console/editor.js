// A field in which a key or a value is changed.
import { html, useLayoutEffect, useRef } from "./html.js";
import { Field } from "./parts.js";
import { hasControls } from "./spaces.js";

function Area({ text, rows, name }) {
  const area = useRef();
  useLayoutEffect(() => void (area.current.value = text), []);
  return html`<textarea ref=${area} name=${name} rows=${rows} spellcheck=${false} />`;
}

/** A text area turns every line end into \n and hides control characters, so text with those is edited as base64. */
export function editor(label, stored, rows) {
  const bytes = stored?.decoded ? { text: stored.decoded } : stored;
  const text = bytes?.text ?? "";
  const crlf = text.includes("\r\n") && !/\r(?!\n)|(?<!\r)\n/.test(text);
  const asBase64 = Boolean(bytes?.base64) || (text.includes("\r") && !crlf) || hasControls(text);
  const encoded = () => btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));
  const before = asBase64 ? (bytes.base64 ?? encoded()) : text.replaceAll("\r\n", "\n");
  return {
    field: html`<${Field} label=${asBase64 ? `${label}, as base64${stored.undecoded ? " or as JSON for its schema" : ""}` : label}><${Area} text=${before} rows=${rows} name=${label} /><//>`,
    change(fields) {
      const typed = fields[label].replaceAll("\r\n", "\n");
      if (typed === before) return undefined;
      return asBase64 && !(stored.undecoded && /^\s*[{["]/.test(typed)) ? { base64: typed } : { text: crlf ? typed.replaceAll("\n", "\r\n") : typed };
    },
  };
}
