// For a model whose inputs a visitor cannot give. The page only checks it.

import { start } from "./start.js";

start();
