// Keeping what is shown up to date.
import { get } from "./api.js";
import { useEffect, useRef, useState } from "./html.js";

const EVERY_MS = 2000;
/** A dear question is asked less often, so that an open page costs the worker little. */
const REST_FACTOR = 4;
const LONGEST_REST_MS = 30_000;
const MOST_IN_A_PAGE = 1000;
export const PAGE = 50;

/** Have everything on the page ask again now. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/**
 * Runs `load` again and again, and gives its last `data`, and the `error` if the last run failed.
 * Data of another `subject` is never given. With `once`, it stops at the first success, until a refresh.
 */
export function useLive(subject, load, { once = false, steady = false, version = 0 } = {}) {
  const [state, setState] = useState({});
  const latest = useRef();
  latest.current = load;
  useEffect(() => {
    let timer, turn = 0, isDone = false;
    async function look() {
      clearTimeout(timer);
      const [mine, began] = [++turn, performance.now()];
      const result = await latest.current().then((data) => ({ data }), (error) => ({ error }));
      if (mine !== turn) return;
      isDone = once && !result.error;
      const isKept = (old) => old.subject === subject && result.error?.status !== 404;
      setState((old) => ({ subject, data: isKept(old) ? old.data : undefined, ...result }));
      const rest = steady || result.error ? 0 : Math.min((performance.now() - began) * REST_FACTOR, LONGEST_REST_MS);
      if (!isDone) timer = setTimeout(() => document.hidden || look(), Math.max(EVERY_MS, rest));
    }
    const whenShown = () => document.hidden || isDone || look();
    // What is asked only once takes long, and its last answer must not pass for the new one.
    const again = () => (once && setState({}), look());
    look();
    addEventListener("refresh", again);
    document.addEventListener("visibilitychange", whenShown);
    return () => {
      turn = NaN;
      clearTimeout(timer);
      removeEventListener("refresh", again);
      document.removeEventListener("visibilitychange", whenShown);
    };
  }, [subject, version]);
  return state.subject === subject ? state : {};
}

/** One message. Once she has had it revealed, that answer stays, since each is noted in the audit log. */
export function useMessage(name, fields = {}, options = {}) {
  const subject = JSON.stringify([name, fields]);
  const live = useLive(subject, () => get(name, fields), options);
  const [revealed, setRevealed] = useState(null);
  useEffect(() => {
    const hide = () => setRevealed(null);
    addEventListener("refresh", hide);
    return () => (removeEventListener("refresh", hide), hide());
  }, [subject]);
  const reveal = async () => setRevealed({ data: await get(name, { ...fields, reveal: true }) });
  return revealed ?? { ...live, reveal: JSON.stringify(live.data ?? "").includes("***") && reveal };
}

/** The first `count` items of a list. It is always read from its start, so no row is old or there twice. */
export async function first(count, name, fields = {}) {
  let list = { items: [], complete: true, next: null };
  do {
    const page = await get(name, { ...fields, cursor: list.next, limit: Math.min(count - list.items.length, MOST_IN_A_PAGE) });
    list = { ...page, items: [...list.items, ...page.items], complete: list.complete && page.complete, reason: list.reason ?? page.reason };
  } while (list.next && list.items.length < count);
  return list;
}

/** How many rows the address asks for. */
export const rowsWanted = (text, least = PAGE) => Math.max(Math.floor(Number(text)) || 0, least);

export const useList = (name, fields = {}, count = PAGE) =>
  useLive(JSON.stringify([name, fields]), () => first(count, name, fields), { version: count });
