// Dash's controls: their layout comes from the server, and their values go to the address.

import { query, update } from "./address.js";
import { appeared, onClick } from "./dom.js";
import { onPart } from "./refresh.js";

const dash = (window.dash_clientside ??= {});

onPart("layout", async (_, children) => {
  await appeared("#page");
  dash.set_props("page", { children });
  await appeared("#page > *");
});
onPart("control", (key, properties) => dash.set_props({ control: key }, properties));

dash.trainhub = {
  onControl() {
    for (const { prop_id: id, value } of dash.callback_context.triggered.filter((one) => one.prop_id.startsWith("{"))) {
      const key = JSON.parse(id.slice(0, id.lastIndexOf("."))).control;
      if (key !== "x") update({ [key]: value || null });
      else if (value !== (query().get("x") ?? "step")) update({ x: value === "step" ? null : value, from: null, to: null });
    }
  },
};

onClick("[data-sort]", (head) => update({ sort: head.dataset.sort }));
