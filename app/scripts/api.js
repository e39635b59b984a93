// All that a script can see besides the language. Each `host([...])` is a method of ScriptHost.
(host, { parseExact, isDecimal, asText, asJson }, listVariables) => {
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

  const isNumeric = (value) => Number.isFinite(value) || typeof value === "bigint" || isDecimal(value);

  function requireText(value, complaint) {
    if (isNumeric(value) || (typeof value === "string" && value.trim())) return asText(value, `${complaint}, but this one`);
    const found = value == null ? String(value) : typeof value === "string" ? "empty" : typeof value;
    throw new TypeError(`${complaint}, but got ${found}`);
  }

  function requireKey(value, complaint) {
    const key = requireText(value, complaint);
    // This is what String(x) makes of a field that is missing, or that holds an object.
    if (/^(undefined|null|NaN|\[object Object\])$/.test(key)) throw new TypeError(`${complaint}, but got the text ${key}`);
    return key;
  }

  // An option that is there but undefined comes from a missing field, and does not mean "none".
  const optionalKey = (options, name, complaint) =>
    name in options && options[name] !== null ? requireKey(options[name], complaint) : null;

  function requireObject(value, what) {
    if (value == null) return {};
    if (typeof value === "object" && !Array.isArray(value)) return value;
    throw new TypeError(`${what} must be an object such as {name: "value"}, or null`);
  }

  function requireOptions(value, call, known) {
    const options = requireObject(value, `${call}'s options`);
    for (const name of Object.keys(options)) {
      if (!known.includes(name)) throw new TypeError(`${call} has no option ${name}: write {${known.join(", ")}}`);
    }
    return options;
  }

  function textOrNull(value, what) {
    if (value === null) return value;
    if (typeof value === "string" || isNumeric(value) || typeof value === "boolean") return asText(value, what);
    throw new TypeError(`${what} must be text, a number or null, but is ${value === undefined ? value : typeof value}`);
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

  const variablesIn = (given, what) => (given == null ? [] : listVariables(requireObject(given, what)));
  const tenant = (options) => optionalKey(options, "tenantId", "tenantId needs a tenant's id");

  // A key that was left out for being undefined would widen the match.
  function correlationKeys(given) {
    return Object.entries(requireObject(given, "localCorrelationKeys")).map(([name, value]) => {
      if (isNumeric(value) || typeof value === "string" || typeof value === "boolean") {
        const text = asText(value, `the correlation key ${name}`);
        return [name, isDecimal(value) ? text : value];
      }
      throw new TypeError(`the correlation key ${name} must be text, a number, true or false`);
    });
  }

  // `instance` is an id, or a business key with its tenant.
  const processApi = (instance) => ({
    byInstanceId: (id) => processApi(requireText(id, "byInstanceId needs a process instance's id")),
    byBusinessKey: (key, options) => processApi([
      requireKey(key, "byBusinessKey needs a business key"),
      tenant(requireOptions(options, "byBusinessKey", ["tenantId"])),
    ]),
    correlateMessage(name, variables, options) {
      const request = [
        "correlate",
        bound(instance, "correlateMessage"),
        requireText(name, "correlateMessage needs a message's name"),
        variablesIn(variables, "correlateMessage's variables"),
      ];
      if (options != null) {
        requireOptions(options, "correlateMessage", ["localCorrelationKeys", "localVariables"]);
        request.push(correlationKeys(options.localCorrelationKeys), variablesIn(options.localVariables, "localVariables"));
      }
      host(request);
    },
    startProcess(key, options) {
      options = requireOptions(options, "startProcess", ["businessKey", "variables", "tenantId"]);
      return host([
        "start",
        requireText(key, "startProcess needs a process definition's key"),
        optionalKey(options, "businessKey", "businessKey needs a business key, or null"),
        variablesIn(options.variables, "startProcess's variables"),
        tenant(options),
      ]);
    },
    getProcessInfo: () => asMethods(host(["process_info", bound(instance, "getProcessInfo")])),
    getUserTaskInfo: () => asMethods(host(["user_task_info", bound(instance, "getUserTaskInfo")])),
    setAccessGroups() {
      throw new Error("setAccessGroups belongs to Eximee's case list, and the engine has no such call");
    },
  });

  // Its JSON is read when it is first asked for, as not every reply has any.
  function asReply({ status, headers, cookies, text }) {
    let json;
    const anyCase = (fields, name) => fields[typeof name === "string" && !(name in fields) ? name.toLowerCase() : name];
    const reply = { status, headers: new Proxy(headers, { get: anyCase }), cookies, text };
    function read() {
      try {
        return (json ??= parseExact(text));
      } catch (error) {
        throw error instanceof SyntaxError ? new SyntaxError(`the reply is ${text ? "" : "empty, and so "}not JSON`) : error;
      }
    }
    function toJSON() {
      try {
        return { ...reply, json: read() };
      } catch (error) {
        if (error instanceof SyntaxError) return { ...reply };
        throw error;
      }
    }
    return Object.defineProperties(reply, { json: { get: read }, toJSON: { value: toJSON } });
  }

  function textsIn(given, what) {
    return Object.entries(requireObject(given, what)).flatMap(([name, values]) =>
      [values].flat().filter((one) => one != null).map((one) => [name, textOrNull(one, `${name} in ${what}`)]));
  }

  const REQUEST = ["method", "path", "query", "headers", "json", "body", "accept", "reject"];

  function request(service, options) {
    const { method, path, query, headers, json, body, accept, reject } = requireOptions(options, "request", REQUEST);
    const part = (one) => requireText(one, "each part of a path needs a text");
    const call = {
      method: method == null ? null : requireText(method, "method needs a word such as GET"),
      path: Array.isArray(path) ? path.map(part) : "path" in (options ?? {}) && path !== "" ? part(path) : "",
      query: textsIn(query, "query"),
      headers: textsIn(headers, "headers"),
      json: asJson(json, "a value in json") ?? null,
      body: textOrNull(body ?? null, "body"),
      accept: [accept ?? []].flat(),
      reject: reject == null ? null : [reject].flat(),
    };
    try {
      return asReply(host(["request", service, call]));
    } catch (error) {
      if (error.reply) error.reply = asReply(error.reply);
      throw error;
    }
  }

  globalThis.api = {
    process: { v1: processApi(null) },
    service(name) {
      const service = requireText(name, "api.service needs a service's name");
      return { request: (options) => request(service, options) };
    },
  };

  // Each is fetched when it is first read. It may be large, or something that only Python can hold.
  function getVars() {
    const vars = {};
    for (const name of host(["var_names"])) {
      const keep = (value) => Object.defineProperty(vars, name, { value, writable: true })[name];
      function get() {
        const [isReply, content] = host(["get_var", name]);
        return keep(isReply ? asReply(content) : parseExact(content));
      }
      Object.defineProperty(vars, name, { get, set: keep, enumerable: true, configurable: true });
    }
    return vars;
  }

  function setVar(name, value) {
    const text = asJson(value, "a value for setVar");
    if (text === undefined || (text === "null" && value !== null)) {
      throw new TypeError(`setVar needs a value that JSON can hold, but got ${typeof value === "number" ? value : typeof value}`);
    }
    // Half of an emoji is the only thing that JSON.stringify writes in this way.
    const whole = text.replace(/\\(\\|ud[89a-f]..)/g, (all, half) => (half.length > 1 ? "\ufffd" : all));
    host(["set_var", requireText(name, "setVar needs a name"), whole]);
  }

  let current;

  function setAttribute(name, value) {
    const change = [requireText(name, "setAttribute needs a name").toWellFormed(), textOrNull(value, "an attribute")];
    host(["set_attribute", ...change]);
    current.headers[change[0]] = change[1];
  }

  function setKey(key) {
    host(["set_key", (current.key = textOrNull(key, "a key"))]);
  }

  const context = { getMessage: () => current, getVars, setVar, setAttribute, setKey };

  function show(value) {
    if (value === null || typeof value !== "object" || value instanceof Error || isDecimal(value)) return String(value);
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

  const asValue = (result) =>
    result == null ? result : (typeof result === "string" ? asText : asJson)(result, "a value in the result");

  return (callService, message) => {
    current = message;
    const result = callService(context);
    return result instanceof Promise ? result.then(asValue) : asValue(result);
  };
};
