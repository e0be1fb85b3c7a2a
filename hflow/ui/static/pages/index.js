// Every page. `render({ name, params, signal })` gives its element, and `signal` aborts on leaving.
// One with a `tab` is in the bar, and a `named` one answers to #/path/NAME.

import { collect } from "./collect/page.js";
import { diff } from "./diff.js";
import { episode } from "./episode/page.js";
import { episodes } from "./list/page.js";
import { manifest, manifests } from "./manifests.js";
import { overview } from "./overview.js";
import { search } from "./search.js";
import { sql } from "./sql.js";

export const PAGES = [
  { path: "", tab: "Overview", render: overview },
  { path: "collect", tab: "Collect", render: collect },
  { path: "episodes", tab: "Episodes", render: episodes },
  { path: "episodes", named: true, render: episode },
  { path: "search", tab: "Search", render: search },
  { path: "sql", tab: "SQL", render: sql },
  { path: "manifests", tab: "Manifests", render: manifests },
  { path: "manifests", named: true, render: manifest },
  { path: "diff", under: "manifests", render: diff },
];
