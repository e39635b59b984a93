// What Metroline's scripts can see. A script defines: function callService(context)

interface Context {
  getMessage(): KafkaMessage;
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

interface ProcessApi {
  byInstanceId(id: string): BoundProcessApi;
  /** Returns the new instance's id. */
  startProcess(key: string, options?: { businessKey?: string; variables?: Variables }): string;
}

interface BoundProcessApi extends ProcessApi {
  /** Throws MessageNotReadyToProcessException if the process is not waiting for it yet. */
  correlateMessage(name: string, variables?: Variables | null): void;
  getProcessInfo(): { id(): string; definitionKey(): string; name(): string | null; businessKey(): string | null };
  /** The oldest open user task. */
  getUserTaskInfo(): { id(): string; definitionKey(): string; name(): string | null };
}

declare const api: { process: { v1: ProcessApi } };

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
