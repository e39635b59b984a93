// All that a script can see besides the language. Each `host([...])` is a method of ScriptHost.
(host) => {
  const { stringify } = JSON;

  function defineException(name) {
    function Exception(text) {
      return Object.setPrototypeOf(new Error(text), (new.target ?? Exception).prototype);
    }
    Exception.prototype = Object.create(Error.prototype, {
      name: { value: name, writable: true },
      constructor: { value: Exception, writable: true },
    });
    Object.defineProperty(Exception, "name", { value: name });
    // By name, because that is all that an error from the host has.
    Object.defineProperty(Exception, Symbol.hasInstance, { value: (error) => error?.name === name });
    globalThis[name] = Exception;
  }
  defineException("MessageNotReadyToProcessException");
  defineException("MessageRejectedException");

  function requireText(value, complaint) {
    const text = typeof value === "number" && Number.isFinite(value) ? String(value) : value;
    if (typeof text === "string" && text.trim()) return text;
    const found = value == null ? String(value) : typeof value === "string" ? "empty" : typeof value;
    throw new TypeError(`${complaint}, but got ${found}`);
  }

  function requireObject(value, what) {
    if (value == null) return {};
    if (typeof value === "object" && !Array.isArray(value)) return value;
    throw new TypeError(`${what} must be an object such as {name: "value"}, or null`);
  }

  // Scripts call `info.id()`, not `info.id`.
  function asMethods(fields) {
    const info = { toJSON: () => fields };
    for (const name in fields) info[name] = () => fields[name];
    return info;
  }

  function bound(instance, call) {
    if (instance) return instance;
    throw new TypeError(
      `${call} needs a process instance: write api.process.v1.byInstanceId(id).${call}(...)`,
    );
  }

  const processApi = (instance) => ({
    byInstanceId: (id) => processApi(requireText(id, "byInstanceId needs a process instance's id")),
    correlateMessage(name, variables) {
      host([
        "correlate",
        bound(instance, "correlateMessage"),
        requireText(name, "correlateMessage needs a message's name"),
        requireObject(variables, "correlateMessage's variables"),
      ]);
    },
    startProcess(key, options) {
      const { businessKey, variables, ...rest } = requireObject(options, "startProcess's options");
      for (const name in rest) {
        throw new TypeError(`startProcess has no option ${name}: write {businessKey, variables}`);
      }
      return host([
        "start",
        requireText(key, "startProcess needs a process definition's key"),
        businessKey == null ? null : String(businessKey),
        requireObject(variables, "startProcess's variables"),
      ]);
    },
    getProcessInfo: () => asMethods(host(["process_info", bound(instance, "getProcessInfo")])),
    getUserTaskInfo: () => asMethods(host(["user_task_info", bound(instance, "getUserTaskInfo")])),
    setAccessGroups() {
      throw new Error("setAccessGroups belongs to Eximee's case list, and the engine has no such call");
    },
  });
  globalThis.api = { process: { v1: processApi(null) } };

  function show(value) {
    if (value === null || typeof value !== "object" || value instanceof Error) return String(value);
    try {
      return stringify(value);
    } catch {
      return "[an object that refers to itself]";
    }
  }

  class Nonsensitive {
    constructor(value) {
      this.value = value;
    }
    toString() {
      return show(this.value);
    }
  }
  globalThis.nonsensitive = (value) => new Nonsensitive(value);

  const logAt = (level) => (...args) => {
    const template = typeof args[0] === "string" ? args.shift() : "{}";
    const shown = args.map((arg) => (arg instanceof Nonsensitive ? [`${arg}`, true] : [show(arg), false]));
    host(["log", level, template, shown]);
  };
  globalThis.Logger = globalThis.console = {
    trace: logAt("DEBUG"),
    debug: logAt("DEBUG"),
    info: logAt("INFO"),
    log: logAt("INFO"),
    warn: logAt("WARNING"),
    error: logAt("ERROR"),
  };

  const asValue = (result) => (result == null || typeof result === "string" ? result : stringify(result));

  return (callService, message) => {
    const result = callService({ getMessage: () => message });
    return result instanceof Promise ? result.then(asValue) : asValue(result);
  };
};
