// Keeps a number that has lost digits from leaving the script: it would be another id, or another sum.
({ looksRounded }) => {
  const { parse, stringify } = JSON;
  const lost = (what) => new RangeError(`${what} has lost digits as a number. Read it with JSON.parseExact`);

  // A quick look that spares most texts the slow one. A regular expression takes longer than parsing,
  // so this tries every 14th character: looksRounded needs at least 14 digits in a row.
  function hasLongNumber(text, alsoInStrings) {
    for (let at = 13; at < text.length; at += 14) {
      let code = text.charCodeAt(at), start = at;
      if (code > 57 || code < 48) continue;
      while ((code = text.charCodeAt(++at)) >= 48 && code <= 57);
      while ((code = text.charCodeAt(start - 1)) >= 48 && code <= 57) start--;
      if (at - start < 14) continue;
      if (alsoInStrings || text[at] === "e" || text[at] === ".") return true;
      if (!/["\w.]/.test(text.charAt(start - 1)) && text.slice(start, at) > Number.MAX_SAFE_INTEGER) return true;
    }
    return false;
  }

  // What JSON.parse has made of long numbers. By this, one is also known after String(id), `${id}`
  // or JSON.stringify. The parsed texts are searched only once a long number is about to leave.
  const rounded = new Set(), parsed = [];
  let parsedLength = 0;

  function searchParsed() {
    parsedLength = 0;
    for (const text of parsed.splice(0).filter((one) => hasLongNumber(one))) {
      for (const digits of text.match(/"(?:[^"\\]+|\\.)*"|[\d.eE+]+/g)) {
        const isRounded = /^\d{14}[\d.]*$/.test(digits) && `${+digits}` !== digits.replace(/\.0*$|(\.\d*?)0+$/, "$1");
        if (isRounded) rounded.add(`${+digits}`);
      }
    }
  }

  JSON.parse = function (text, reviver) {
    const value = parse(text, reviver);
    if (typeof text === "string" && text.length > 15) {
      parsed.push(text);
      if ((parsedLength += text.length) > 1 << 20) searchParsed();
    }
    return value;
  };

  function refuseRounded(text, what) {
    searchParsed();
    if (rounded.size && text.match(/\d(\.\d+)?e\+\d+|\d{14,}(\.\d+)?/g)?.some((one) => rounded.has(one))) throw lost(what);
  }

  // For text, or a number of any kind, that names something.
  function asText(value, what) {
    if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) throw lost(what);
    const text = `${value}`;
    if ((parsedLength || rounded.size) && (hasLongNumber(text, true) || text.includes("e+"))) refuseRounded(text, what);
    return text;
  }

  function asJson(value, what) {
    const text = stringify(value);
    if (text && (hasLongNumber(text, true) || text.includes("e+"))) {
      refuseRounded(text, what);
      if (hasLongNumber(text)) stringify(value, (_, one) => {
        if (typeof one === "number" && looksRounded(one)) throw lost(what);
        return one;
      });
    }
    return text;
  }

  return { asText, asJson };
};
