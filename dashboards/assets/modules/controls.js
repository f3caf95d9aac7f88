// Dash's controls: their layout and options come from the server, and their values go to the address.

import { query, update } from "./address.js";
import { pin } from "./charts.js";
import { appeared, onClick } from "./dom.js";
import { onPart } from "./refresh.js";

const dash = (window.dash_clientside ??= {});
const setControl = (key, properties) => dash.set_props({ control: key }, properties);

onPart("layout", async (_, children) => {
  await appeared("#page");
  dash.set_props("page", { children });
  await appeared("#page > *");
});
onPart("control", (key, properties) => {
  setControl(key, "value" in properties && properties.value !== query().get(key) ? { options: properties.options } : properties);
});

dash.trainhub = {
  onControl() {
    for (const { prop_id: id, value } of dash.callback_context.triggered.filter((one) => one.prop_id.startsWith("{"))) {
      const key = JSON.parse(id.slice(0, id.lastIndexOf("."))).control;
      if (key === "add") {
        if (value) addMetric(value);
      } else if (key === "x") {
        if (value !== (query().get("x") ?? "step")) update({ x: value === "step" ? null : value, from: null, to: null });
      } else update({ [key]: value || null });
    }
  },
};

function addMetric(metric) {
  pin(metric, true);
  setControl("add", { value: null });
  document.getElementById("charts").scrollIntoView({ block: "nearest" });
}

// A click on a column's head sets the rank. Its control follows once it has that option, or it would clear itself.
onClick("[data-sort]", (head) => update({ sort: head.dataset.sort }));
