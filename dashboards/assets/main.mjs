// Each module sets itself up, and says which parts of the server's answers it applies.

import "./modules/charts.js";
import "./modules/controls.js";
import "./modules/header.js";
import "./modules/labels.js";
import "./modules/list.js";
import "./modules/log_view.js";
import "./modules/panels.js";
import "./modules/pickers.js";
import { keepUpToDate } from "./modules/refresh.js";

keepUpToDate();
