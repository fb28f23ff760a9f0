// State to elements. Text only ever enters the page as text nodes.

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

export function button(label, onclick, subject) {
  const made = element("button", { type: "button", onclick }, label);
  if (subject) made.setAttribute("aria-label", `${label} ${subject}`);
  return made;
}

export const notice = (text, ...buttons) => element("div", { className: "notice" }, element("span", {}, text), ...buttons);

/** A reply's text, with each citation's number after its part. Offsets count code points. */
function replyText({ content, citations }) {
  const letters = Array.from(content);
  const parts = citations.flatMap((citation, place) => [
    letters.slice(citations[place - 1]?.reply_end ?? 0, citation.reply_end).join(""),
    element("sup", {}, `[${place + 1}]`),
  ]);
  return element("p", { className: "reply" }, parts, letters.slice(citations.at(-1)?.reply_end ?? 0).join(""));
}

/** Citations that follow each other in one document, as runs that share a passage. */
function runs(citations) {
  const found = [];
  citations.forEach((citation, place) => {
    const last = citations[place - 1];
    const follows = last?.document === citation.document && last.after[0]?.text === citation.sentence;
    if (!follows) found.push({ first: place + 1, cited: [] });
    found.at(-1).cited.push(citation);
  });
  return found;
}

function passage(citations, label, isCited) {
  const marked = citations.map(({ sentence, kind }) => ({ text: sentence, kind, tag: isCited ? "mark" : "b" }));
  const sentences = [...citations[0].before, ...marked, ...citations.at(-1).after];
  const parts = sentences.flatMap(({ text, kind, tag }, place) => [
    place > 0 && (kind === "prose" && sentences[place - 1].kind === "prose" ? " " : "\n"),
    element(tag ?? "span", { className: kind }, text),
  ]);
  const source = element("small", {}, label + citations[0].source);
  return element("blockquote", { className: isCited ? "cited" : "" }, source, element("p", {}, parts));
}

export function replyView(reply) {
  const { citations, candidates, confidence } = reply;
  const isCited = (one) => citations.some((cited) => cited.document === one.document && cited.start === one.start);
  const others = candidates.filter((candidate) => !isCited(candidate));
  const cited = runs(citations).map(({ first, cited }) => {
    const numbers = cited.map((_, place) => `[${first + place}]`).join("");
    return passage(cited, `${numbers} `, true);
  });
  const summary = element("summary", {}, citations.length ? "Other close passages" : "Nearest passages");
  const nearest = others.slice(0, 3).map((other) => passage([other], "", false));
  return [
    replyText(reply),
    citations.length && confidence !== null && element("small", {}, `Confidence: ${Math.round(100 * confidence)}%`),
    ...cited,
    nearest.length && element("details", { className: "others", open: !citations.length }, summary, nearest),
  ];
}

/** Fills the container from `[key, make]` pairs. An element whose key is unchanged stays, with its focus and state. */
export function show(container, views) {
  const old = new Map(Array.from(container.children, (child) => [child.key, child]));
  const children = views.map(([key, make]) => old.get(key) ?? Object.assign(make(), { key }));
  const kept = new Set(children);
  for (const child of Array.from(container.children)) if (!kept.has(child)) child.remove();
  children.forEach((child, place) => {
    if (container.children[place] !== child) container.insertBefore(child, container.children[place] ?? null);
  });
}
