import "./modules/address.js";
