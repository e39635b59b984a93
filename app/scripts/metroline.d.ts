// What Metroline's scripts can see. A script defines: function callService(context)

type Scalar = string | number | bigint | boolean | Decimal;

interface Context {
  getMessage(): KafkaMessage;
  /** What earlier steps have saved. Changing the result changes nothing for later steps. */
  getVars(): Record<string, any>;
  /** Later steps read it as vars.NAME. */
  setVar(name: string, value: unknown): void;
  setAttribute(name: string, value: Scalar | null): void;
  setKey(key: Scalar | null): void;
}

/** On a retry, all but `attempt` are those of the first delivery. */
interface KafkaMessage {
  value: string | null;
  key: string | null;
  /** Of repeated headers the last counts. */
  headers: Record<string, string | null>;
  topic: string;
  partition: number;
  offset: number;
  /** Milliseconds since 1970. */
  timestamp: number;
  /** The same for every delivery. */
  id: string;
  /** Counts from 1. */
  attempt: number;
  /** Only in `on-failure` steps. */
  error?: { type: string; message: string; step: string };
}

/** Objects and arrays become JSON text. */
type Variables = Record<string, unknown>;
type VariableType =
  "Double" | "Long" | "Integer" | "Short" | "Boolean" | "String" | "Date" | "Bytes" | "Json" | "List";
declare const Variables: { typed(value: unknown, type: VariableType): unknown };

interface ProcessApi {
  byInstanceId(id: string): BoundProcessApi;
  /** A call throws if the key fits several instances. */
  byBusinessKey(key: string | number | bigint, options?: { tenantId?: string }): BoundProcessApi;
  /** Returns the new instance's id. */
  startProcess(key: string, options?: { businessKey?: string | number | bigint | null; variables?: Variables; tenantId?: string }): string;
}

interface BoundProcessApi extends ProcessApi {
  /** Throws MessageNotReadyToProcessException if the process is not waiting for it yet. */
  correlateMessage(
    name: string,
    variables?: Variables | null,
    options?: { localCorrelationKeys?: Record<string, Scalar>; localVariables?: Variables },
  ): void;
  getProcessInfo(): { id(): string; definitionKey(): string; name(): string | null; businessKey(): string | null };
  /** The oldest open user task. */
  getUserTaskInfo(): { id(): string; definitionKey(): string; name(): string | null };
}

interface ServiceRequest {
  /** GET, or POST if there is a body. */
  method?: string;
  /** After the service's address. Each item of a list is percent-encoded as one segment. */
  path?: string | (string | number | bigint)[];
  query?: Record<string, Scalar | Scalar[] | null | undefined>;
  headers?: Record<string, Scalar | null | undefined>;
  json?: unknown;
  /** Text, in place of json. */
  body?: string;
  /** Statuses besides 2xx that do not throw. */
  accept?: number[];
  /** Statuses that no retry can help, in place of the service's. */
  reject?: number[];
}

interface ServiceReply {
  status: number;
  /** The case of a name does not count. */
  headers: Record<string, string | undefined>;
  /** The values of its Set-Cookie lines, by name. */
  cookies: Record<string, string | undefined>;
  text: string;
  /** Read as by JSON.parseExact. */
  readonly json: any;
}

declare const api: {
  process: { v1: ProcessApi };
  /** One of those under `services`. Another status throws HttpRefused, with `status` and `reply`. */
  service(name: string): { request(options?: ServiceRequest): ServiceReply };
};

type Amount = Decimal | string | number | bigint;

/** An exact number. Operators such as + and * do not work it out: use its methods. */
interface Decimal {
  plus(other: Amount): Decimal;
  minus(other: Amount): Decimal;
  times(other: Amount): Decimal;
  /** To Decimal.DP places. */
  div(other: Amount): Decimal;
  mod(other: Amount): Decimal;
  pow(exponent: number): Decimal;
  sqrt(): Decimal;
  abs(): Decimal;
  neg(): Decimal;
  cmp(other: Amount): -1 | 0 | 1;
  eq(other: Amount): boolean;
  gt(other: Amount): boolean;
  gte(other: Amount): boolean;
  lt(other: Amount): boolean;
  lte(other: Amount): boolean;
  /** Half up, unless a mode such as Decimal.roundHalfEven is given. */
  round(places?: number, mode?: number): Decimal;
  toFixed(places?: number, mode?: number): string;
  toNumber(): number;
}
declare const Decimal: {
  (value: Amount): Decimal;
  new (value: Amount): Decimal;
  DP: number;
  RM: number;
  readonly roundDown: number;
  readonly roundHalfUp: number;
  readonly roundHalfEven: number;
  readonly roundUp: number;
};

interface JSON {
  /** A number that JavaScript's own cannot hold becomes a BigInt or a Decimal. */
  parseExact(text: string): any;
}

/** Fills the {} slots. An argument shows as *** unless it is wrapped in nonsensitive(). */
type Log = (template: unknown, ...values: unknown[]) => void;
declare const Logger: { trace: Log; debug: Log; info: Log; log: Log; warn: Log; error: Log };
declare const console: typeof Logger;
declare function nonsensitive(value: unknown): unknown;

interface ExceptionType {
  new (text?: string): Error;
  (text?: string): Error;
}
/** The message is tried again, and that is logged as normal operation. */
declare const MessageNotReadyToProcessException: ExceptionType;
/** The message goes straight to the DLT. */
declare const MessageRejectedException: ExceptionType;
