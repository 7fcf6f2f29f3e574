// The store's own address, which a page cannot know until it is served.

// It goes into shell lines, so only characters that are plain there are left as they are.
export const root = new URL("..", import.meta.url).href
  .replace(/\/$/, "")
  .replace(/[^\w:/.%-]/g, (char) => `%${char.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`);

for (const element of document.querySelectorAll("[data-has-address]")) {
  element.textContent = element.textContent.replaceAll("ADDRESS", root);
}
for (const hint of document.querySelectorAll("[data-explains-address]")) hint.hidden = true;
