// What cannot be seen in a text, and is often why two texts differ.

const CONTROLS = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f]/g;

export const hasControls = (text) => text.search(CONTROLS) >= 0;

/** With marks for control characters, and for white space at either end. Spaces inside keep their width. */
export const visible = (text) => text
  .replace(CONTROLS, (one) => `\\x${one.charCodeAt(0).toString(16).padStart(2, "0")}`)
  .replace(/^\s{1,99}|\s{1,99}$/g, (space) => space.replace(/\r?\n|\r/g, "↵").replace(/[ \t]/g, "␣"));

/** She may have copied it from a page. */
export const asTyped = (text) => text.replaceAll("␣", " ");
