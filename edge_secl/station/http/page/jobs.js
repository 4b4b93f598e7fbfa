// The job in force at the line, and the choice of another.

import { $, element, fill, show, write } from "./dom.js";
import { call } from "./service.js";

let names = "";
let changes = 0; // begun and ended: what was asked before one of them is old news
let changing = false;

export async function refreshJobs() {
  const before = changes;
  const line = await call("line", { seconds: 5 }).catch(() => null);
  if (!line || changing || changes !== before) return;
  show({ jobs: line.jobs.length });
  if (names !== JSON.stringify(line.jobs)) {
    names = JSON.stringify(line.jobs);
    fill($("job"), line.jobs.map(({ name }) => element("option", { value: name, textContent: name })));
  }
  if ($("job").value !== line.job) $("job").value = line.job;
}

$("job").onchange = async () => {
  let fault = "";
  changing = true;
  changes += 1;
  try {
    await call("job", { method: "POST", query: { name: $("job").value }, seconds: 5 });
  } catch (error) {
    fault = `The job may not have changed. ${error.message}. ${error.detail}`;
  }
  changing = false;
  changes += 1;
  write($("job-fault"), fault);
  show({ "job-fault": fault });
  await refreshJobs();
};
