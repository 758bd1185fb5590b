// Word-level diff of two answers, by longest common subsequence (LCS).

const MAX_LCS_CELLS = 4e6; // A larger LCS table would block the page, so the diff is skipped.

function diffWords(before, after) {
  const [oldTokens, newTokens] = [before, after].map((text) => text.match(/[\p{L}\p{N}]+\s*|\S\s*|\s+/gu) ?? []);
  if (oldTokens.length * newTokens.length > MAX_LCS_CELLS) return [[before], [after]];
  const [oldWords, newWords] = [oldTokens, newTokens].map((tokens) => tokens.map((token) => token.trim()));
  const lcsLengths = Array.from({ length: oldTokens.length + 1 }, () => new Uint16Array(newTokens.length + 1));
  for (let i = oldTokens.length - 1; i >= 0; i--) {
    for (let j = newTokens.length - 1; j >= 0; j--) {
      lcsLengths[i][j] =
        oldWords[i] === newWords[j] ? lcsLengths[i + 1][j + 1] + 1 : Math.max(lcsLengths[i + 1][j], lcsLengths[i][j + 1]);
    }
  }
  const maxTokenCount = Math.max(oldTokens.length, newTokens.length);
  // Skip highlighting for long answers that share under 20% of their tokens.
  if (maxTokenCount > 80 && lcsLengths[0][0] < maxTokenCount / 5) return [[before], [after]];
  const [left, right] = [[], []];
  for (let i = 0, j = 0; i < oldTokens.length || j < newTokens.length; ) {
    if (oldWords[i] === newWords[j]) {
      left.push(oldTokens[i++]);
      right.push(newTokens[j++]);
    } else if (j === newTokens.length || (i < oldTokens.length && lcsLengths[i + 1][j] >= lcsLengths[i][j + 1])) {
      appendHighlight(left, "del", oldTokens[i++]);
    } else {
      appendHighlight(right, "ins", newTokens[j++]);
    }
  }
  return [left, right];
}

function appendHighlight(parts, tag, word) {
  if (parts.at(-1)?.localName !== tag) parts.push(document.createElement(tag));
  parts.at(-1).append(word);
}
