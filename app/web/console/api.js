// The worker's API, and the addresses of the console's own pages.

const query = (fields) => {
  const text = new URLSearchParams(Object.entries(fields).filter(([, value]) => value)).toString();
  return text && `?${text}`;
};

async function call(path, options) {
  const response = await fetch(new URL(`api/${path}`, location.origin + location.pathname), options);
  const body = await response.json().catch(() => null);
  if (!response.ok || !body) throw new Error(body?.detail ?? `The worker answers ${response.status}.`);
  return body;
}

export const get = (path, fields = {}) => call(path + query(fields));

export const post = (path, body) =>
  call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const link = (path, fields = {}) => `#/${path}${query(fields)}`;
