// The API names its own fields. The console names what she has typed into.

const FIELDS = new Map(Object.entries({
  to: "The topic",
  since: "The start of the time",
  until: "The end of the time",
  from: "The step",
  into: "The flow",
  q: "The text",
  error: "The text",
  edit: "Your change",
  "edit.key": "The key",
  "edit.value": "The value",
  "as-new": "“As new messages”",
}));

export function inHerWords(text) {
  const [, field, rest] = /^([a-z][\w.[\]-]*): (.*)/s.exec(text) ?? [];
  const name = field && (FIELDS.get(field) ?? `The ${field.replaceAll(/[.-]/g, " ")}`);
  const sentence = !field ? text : rest.startsWith("It ") ? name + rest.slice(2) : `${name} cannot be used. ${rest[0].toUpperCase()}${rest.slice(1)}`;
  return sentence.replaceAll("`until`", "its end").replaceAll("`since`", "start").replace(/`([^`]*)`/g, "$1");
}
