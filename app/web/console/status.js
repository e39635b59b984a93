// How the deployment is doing, as every page needs it. What is not known now is null, never its last value.
import { get } from "./api.js";
import { clock, now, setClock, since, sum } from "./format.js";
import { useLive } from "./live.js";

/** The flows can take seconds, while a worker waits for Kafka or for another. So a cheap question tells whether it lives. */
const ALIVE_SECONDS = 4;
const FLOWS_SECONDS = 12;
/** Such as after a tab was hidden, or the computer slept. */
const OLD_MS = 15_000;

const unknown = (flow) => ({
  ...flow,
  state: "unknown",
  status: "unknown",
  lag: null,
  "waiting-retries": null,
  "dead-letters": null,
  rates: { handled: null, failed: null },
  stages: flow.stages.map((stage) => ({ ...stage, count: null })),
});

async function readFlows() {
  const flows = await get("flows", {}, FLOWS_SECONDS);
  setClock(flows.now);
  return flows;
}

function alarmOf(flows, error, isOld) {
  if (error) return flows ? `${error.message} The last news is ${since(flows.now)} old, from ${clock(flows.now)}.` : error.message;
  if (isOld) return `This page is from ${clock(flows.now)}, and is being renewed.`;
  return flows?.notices.find(({ kind }) => kind === "unanswered")?.text;
}

export function useStatus() {
  const me = useLive("me", () => get("me", {}, ALIVE_SECONDS), { steady: true });
  const { data, error } = useLive("flows", readFlows, { steady: true });
  const isOld = Boolean(data) && now() - new Date(data.now) > OLD_MS;
  const isStale = Boolean(me.error || error || isOld);
  const alarm = alarmOf(data, me.error ?? error, isOld);
  const isLoggedOut = (me.error ?? error)?.status === 401;
  if (!data) return { me: me.data, alarm };
  const isCounted = !isStale && !data["missing-partitions"].length;
  const flows = data.items.map((flow) => (isStale ? unknown(flow) : {
    ...flow,
    "dead-letters": isCounted ? flow["dead-letters"] : null,
    rates: data.unreachable.length ? unknown(flow).rates : flow.rates,
  }));
  const sources = data.sources.map((one) => (isStale ? { ...one, state: "unknown", written: null, refused: null, rate: null } : one));
  const letters = isCounted ? sum([data["dead-letters-with-no-flow"], ...flows.map((flow) => flow["dead-letters"])]) : null;
  return { ...data, me: me.data, alarm, isStale, isLoggedOut, flows, sources, letters, canAct: data.role === "operator", canRead: data.role !== "monitor" };
}
