// What she has typed and not sent yet. Nothing throws that away without asking her.

const open = new Set();

export const hasEdits = () => open.size > 0;

/** `owner` is anything that stands for one form. */
export const setEdited = (owner, isEdited) => void (isEdited ? open.add(owner) : open.delete(owner));

addEventListener("beforeunload", (event) => hasEdits() && event.preventDefault());
