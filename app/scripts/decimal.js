// Decimal, which is big.js, and JSON whose numbers keep every digit.
(host, { isWanted, provide }) => {
  const { parse, rawJSON } = JSON;
  const { BigInt, Number, Symbol } = globalThis;
  const evaluateGlobally = eval;
  let Big;

  function load() {
    if (Big) return Big;
    const holder = {};
    evaluateGlobally(host(["big.js"])).call(holder);
    Big = holder.Big;
    // As people write it: 0.00000001, and not 1e-8.
    Big.NE = -400;
    Big.PE = 400;
    Big.prototype.toJSON = function () {
      return rawJSON(this.toString());
    };
    // big.js gives text here, by which 9 > 10.
    Big.prototype[Symbol.toPrimitive] = function (hint) {
      if (hint === "string") return this.toString();
      // + does not tell what its other side is, so a sum cannot be told from joining texts.
      if (hint === "default") throw new TypeError("+ and == do not work on a Decimal. Use a.plus(b) or a.eq(b), and `${a}` or a.toFixed(2) for text");
      const number = Number(this.toString());
      if (Number.isFinite(number) && this.eq(number)) return number;
      throw new RangeError("a number cannot hold this Decimal. Use its methods, such as times and gt");
    };
    return Big;
  }
  // What is loaded now is copied for each message. What is loaded later is compiled for each.
  if (isWanted) load();
  provide("Decimal", load);

  const significant = (digits) => digits.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");

  // Whether it may have been a long whole number, such as an id. From 1e21 on, a number is written
  // with an exponent, and 6.02e23 or a sensor's 3.4028235e38 is a measurement.
  function looksRounded(number) {
    const size = Math.abs(number);
    return size > Number.MAX_SAFE_INTEGER && (size < 1e21 || (size < 1e38 && significant(`${size}`).length > 14));
  }

  function keepDigits(_, value, { source }) {
    if (typeof value !== "number" || `${value}` === source && source.length < 16) return value;
    if (/^-?\d+$/.test(source)) return Number.isSafeInteger(value) ? value : BigInt(source);
    const isExact = Number.isFinite(value) && significant(source) === significant(`${value}`) && !looksRounded(value);
    return isExact ? value : load()(source);
  }

  // A number of up to 15 digits always fits.
  const parseExact = (text) => (/[\d.]{16}|\d[eE][+-]?\d\d/.test(text) ? parse(text, keepDigits) : parse(text));
  const method = (value) => ({ value, writable: true, configurable: true });
  Object.defineProperty(JSON, "parseExact", method(parseExact));
  Object.defineProperty(BigInt.prototype, "toJSON", method(function () {
    return rawJSON(`${this}`);
  }));

  return { parseExact, looksRounded, isDecimal: (value) => Big !== undefined && value instanceof Big };
};
