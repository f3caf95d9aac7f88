// The dialog in which a holder of the write token tags, annotates and hides runs.

import { prefix } from "./address.js";
import { element, onClick } from "./dom.js";
import { refreshSoon } from "./refresh.js";
import { Refusal, ask } from "./server.js";

onClick("#sign-in", () => {
  location.href = `${prefix}/login?${new URLSearchParams({ next: location.pathname + location.search })}`;
});

onClick("#label", (button) => {
  const held = JSON.parse(button.dataset.labels);
  const [runs, labels] = [Object.keys(held), Object.values(held)];
  const agreed = (key) => (labels.every((one) => one[key] === labels[0][key]) ? labels[0][key] : undefined);

  const kept = [...new Set(labels.flatMap((one) => one.tags))].map((tag) => element("input", { type: "checkbox", checked: true, value: tag }));
  const added = element("input", { className: "field", placeholder: "baseline, keep", autofocus: true });
  const note = element("textarea", { className: "field", rows: 3, defaultValue: agreed("note") ?? "" });
  note.placeholder = agreed("note") === undefined ? "Their notes differ; type to replace them all" : "";
  const hidden = element("input", { type: "checkbox", checked: agreed("hidden") ?? false, indeterminate: agreed("hidden") === undefined });
  const refusal = element("p", { className: "refusal", role: "alert" });

  async function save(event) {
    event.preventDefault();
    // Only what was changed is sent, so that a teammate's edit meanwhile is kept.
    const body = {
      runs,
      tag: added.value.split(/[,，]/).map((tag) => tag.trim()).filter(Boolean),
      untag: kept.filter((box) => !box.checked).map((box) => box.value),
      ...(note.value !== note.defaultValue && { note: note.value }),
      ...(!hidden.indeterminate && hidden.checked !== agreed("hidden") && { hidden: hidden.checked }),
    };
    try {
      await ask("/api/labels", { body });
      dialog.close();
      refreshSoon(true);
    } catch (error) {
      refusal.textContent = error instanceof Refusal ? error.message : "The server cannot be reached; try again.";
    }
  }

  const form = element(
    "form",
    { className: "stack", onsubmit: save },
    element("h2", {}, runs.length === 1 ? runs[0] : `${runs.length} runs`),
    kept.length > 0 && element("div", { className: "keys" }, kept.map((box) => element("label", { className: "tag" }, box, box.value))),
    element("label", {}, "Add tags", added),
    element("label", {}, "Note", note),
    element("label", { className: "check" }, hidden, "Hide from the list"),
    refusal,
    element(
      "div",
      { className: "actions" },
      element("button", { type: "button", className: "button", onclick: () => dialog.close() }, "Cancel"),
      element("button", { className: "button primary" }, "Save"),
    ),
  );
  const dialog = element("dialog", { className: "labels", onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
});
