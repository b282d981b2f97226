<?php

// Guards a function through Weir's /json. Run it beside `weir serve examples/json/limits.yaml`.

declare(strict_types=1);

/** 0 if the call may go ahead. It throws if Weir cannot say. */
function secondsToWait(string $action, string $subject): int
{
    $call = ['domain' => 'app', 'descriptors' => [['entries' => [['key' => $action, 'value' => $subject]]]]];
    $headers = get_headers((getenv('WEIR_URL') ?: 'http://127.0.0.1:8080') . '/json', true, stream_context_create([
        'http' => [
            'method' => 'POST',
            'header' => 'Content-Type: application/json',
            'content' => json_encode($call, JSON_THROW_ON_ERROR),
            'timeout' => 5,
        ],
    ]));
    $status = $headers[0] ?? null;
    $wait = $headers['retry-after'] ?? null;

    return match (true) {
        is_string($status) && str_contains($status, ' 200 ') => 0,
        is_numeric($wait) => (int) $wait,
        default => throw new RuntimeException('Weir gave no decision'),
    };
}

function sendCode(string $phone): void
{
    $wait = secondsToWait('send_code', $phone);
    echo $wait > 0 ? "try again in $wait s\n" : "sent a code to $phone\n";
}

for ($call = 0; $call < 4; $call++) {
    sendCode('+1 555 0100');
}
