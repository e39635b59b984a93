// The login page. Every address is relative, so that a proxy may add a prefix.

const PATIENCE_MS = 20_000;
const AGAIN_MS = 2000;
const NOT_KEPT =
  "The password is right, but the login did not last. Allow cookies for this site, and check that all workers have the same users.";
const ASK = "The worker's log says why.";
const FAILURES = new Map([
  ["late", "That login took too long, or began in another window. Try again."],
  ["refused", `The single sign-on server did not let you in. ${ASK}`],
  ["no-role", "You are in no group that may use this console. Ask for one, or log in as someone else."],
  ["too-many-groups", "You are in so many groups that the single sign-on server names none. The worker's log says what its administrator can do."],
  ["down", "The single sign-on server does not answer. Try again later."],
  ["failed", `Single sign-on has failed. ${ASK}`],
]);

const sso = document.getElementById("sso");
const form = document.querySelector("form");
const problem = document.getElementById("problem");
const home = new URL(".", location.href).href;
const query = new URLSearchParams(location.search);
// Only ever a place within the console.
const next = [query.get("next"), location.hash].find((place) => place?.startsWith("#")) ?? "";

async function call(path, body) {
  const reply = await fetch(home + path, {
    method: body ? "POST" : "GET",
    headers: { "X-Requested-With": "metroline", "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => null);
  const answer = await reply?.json().catch(() => null);
  if (reply?.status === 401) throw new Error(NOT_KEPT);
  if (!reply?.ok || !answer) throw new Error(answer?.detail ?? "The worker does not answer.");
  return answer;
}

async function attempt(button, work) {
  problem.textContent = "";
  button.disabled = true;
  try {
    await work();
  } catch (error) {
    problem.textContent = error.message;
  }
  button.disabled = false;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const { name, password } = form.elements;
  attempt(form.querySelector("button"), async () => {
    password.select();
    await call("login", { name: name.value, password: password.value, home });
    await call("api/me");
    location.replace(home + next);
  });
});

sso.addEventListener("click", () =>
  attempt(sso, async () => location.assign((await call("login/sso", { home, next })).url)),
);

async function show() {
  try {
    const ways = await call("login/ways");
    form.hidden = !ways.password;
    sso.hidden = !ways.sso;
    problem.textContent = FAILURES.get(query.get("failure")) ?? "";
    (ways.sso ? sso : form.elements.name).focus();
  } catch (error) {
    problem.textContent = error.message;
    setTimeout(show, AGAIN_MS);
  }
}

show();
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
