// Calls the admin API.

/** @import { Operations, Subject } from "./types.js" */
import { askForToken, token } from "./token.js";

const TIMEOUT_MS = 10_000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @template {keyof Operations} Name
 * @param {Name} operation
 * @param {Operations[Name][0]} input
 * @returns {Promise<Operations[Name][1] | ApiError>}
 */
export async function api(operation, input) {
  const [method = "", path] = operation.split(" ");
  const inQuery = method === "GET" || method === "DELETE";
  const query = new URLSearchParams(inQuery ? Object.entries(input) : []);
  const sent = token();
  try {
    const response = await fetch(`api/${path}?${query}`, {
      method,
      headers: { "content-type": "application/json", ...(sent && { authorization: `Bearer ${sent}` }) },
      body: inQuery ? null : JSON.stringify(input),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (response.ok) return await response.json();
    if (response.status === 401) {
      askForToken(sent);
      return new ApiError(401, "This needs the admin token.");
    }
    const { error } = await response.json().catch(() => ({}));
    return new ApiError(response.status, error ?? `The answer had the status ${response.status}.`);
  } catch {
    return new ApiError(0, "Weir does not answer.");
  }
}

/**
 * The API refuses fields that it does not know.
 * @param {Subject} holder
 * @returns {Subject}
 */
export function subjectOf({ domain, descriptor, override }) {
  return { domain, descriptor, ...(override && { override }) };
}

/** @param {Subject} subject */
export function identify({ domain, descriptor }) {
  return `${domain}\n${descriptor}`;
}
