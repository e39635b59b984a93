// Building the page. Text only ever becomes a text node, so nothing that is shown can be markup.

function fill(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export const present = (children) => children.flat(3).filter((child) => child || child === 0);

export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, properties, children);
}

export const svg = (tag, properties, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

export const button = (label, onclick, properties = {}) =>
  h("button", { type: "button", onclick, ...properties }, label);

export const badge = (text, tone) => h(`span.badge.${tone}`, {}, text);

export const empty = (title, ...advice) => h("div.empty", {}, h("h3", {}, title), h("p", {}, ...advice));

export const notice = (tone, ...content) => h(`div.notice.${tone}`, {}, ...content);

export const incomplete = (reply) =>
  !reply.complete && notice("warn", h("strong", {}, "This is not everything. "), reply.reason);

export const facts = (pairs) =>
  h("dl", {}, present(pairs.map((pair) => pair?.[1] != null && { pair })).map(
    ({ pair }) => [h("dt", {}, pair[0]), h("dd", {}, pair[1])]));

export function table(headings, rows) {
  const head = headings.map((text) => h("th", { scope: "col" }, text));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows));
}

export const row = (...cells) =>
  h("tr", {}, cells.map((cell) => (cell?.tagName === "TD" ? cell : h("td", {}, cell))));

export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);

let toastTimer;
export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), 8000);
}

/** A modal question. `act` gets the form's fields, and its result is the text of a toast. */
export function ask({ title, content, verb, danger, act }) {
  const problem = h("p.problem", { role: "alert" });
  const submit = h(danger ? "button.danger" : "button.primary", { type: "submit" }, verb);
  const buttons = h("div.actions", {}, button("Cancel", () => dialog.close()), submit);
  const form = h("form", { onsubmit }, h("h2", {}, title), content, problem, buttons);
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      toast(await act(Object.fromEntries(new FormData(form))));
      dialog.close();
      dispatchEvent(new Event("changed"));
    } catch (error) {
      problem.textContent = error.message;
      submit.disabled = false;
    }
  }
  document.body.append(dialog);
  dialog.showModal();
}
