// Starts the console.

import { ApiError, api } from "./api.js";
import { setClock } from "./clock.js";
import { watchExceptions } from "./exceptions.js";
import { showHealth } from "./health.js";
import { poll } from "./poll.js";
import { watchRules } from "./rules.js";
import { watchSubjects } from "./subjects.js";
import { showTraffic } from "./traffic.js";
import { watchTrial } from "./trial.js";

poll(1_000, async () => {
  const answer = await api("GET status", {});
  const status = answer instanceof ApiError ? undefined : answer;
  if (status) setClock(status.now_unix_ms);
  showHealth(answer);
  showTraffic(status);
});
watchSubjects();
watchExceptions();
watchRules();
watchTrial();
