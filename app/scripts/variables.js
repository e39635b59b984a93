// Process variables on their way to the engine. bpms/variables.py checks and converts them.
({ isDecimal, asText, asJson, provide }) => {
  const { stringify } = JSON;

  class Typed {
    constructor(value, type) {
      this.value = value;
      this.type = type;
    }
    toJSON() {
      throw new TypeError("Variables.typed(...) must be a process variable itself, not a part of something");
    }
  }
  const Variables = { typed: (value, type) => new Typed(value, String(type)) };
  provide("Variables", () => Variables);

  function contentOf({ value, type }, name) {
    if (value instanceof ArrayBuffer) value = new Uint8Array(value);
    if (type === "Bytes" && ArrayBuffer.isView(value)) {
      return stringify(new Uint8Array(value.buffer, value.byteOffset, value.byteLength).toBase64());
    }
    if (type === "String" && Number.isFinite(value)) asText(value, `the variable ${name}`);
    const text = type === "Double" ? stringify(value) : asJson(value, `the variable ${name}`);
    if (text !== undefined && (text !== "null" || value === null)) return text;
    throw new TypeError(`the variable ${name} must be a ${type} or null, but is ${String(value)}`);
  }

  // Gives [name, type, JSON text] for each. The type is null if the value decides.
  return (variables) => {
    const found = [];
    if (typeof variables.toJSON === "function") variables = variables.toJSON();
    for (const name of Object.keys(variables)) {
      const value = variables[name];
      if (value instanceof Typed) found.push([name, value.type, contentOf(value, name)]);
      else if (isDecimal(value)) found.push([name, null, asJson(`${value}`, `the variable ${name}`)]);
      else if (typeof value === "number" && !Number.isFinite(value)) {
        throw new RangeError(`the variable ${name} is ${value}, which the engine would take for null`);
      } else {
        const text = asJson(value, `the variable ${name}`);
        if (text !== undefined) found.push([name, typeof value === "bigint" ? "Long" : null, text]);
      }
    }
    return found;
  };
};
