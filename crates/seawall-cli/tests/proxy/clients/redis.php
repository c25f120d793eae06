<?php
// php-redis through the proxy. It checks a persistent connection with ECHO when it takes it again.
foreach ([1, 2] as $round) {
    $client = new Redis();
    $client->pconnect('127.0.0.1', (int) $argv[1]);
    $results = [
        $argv[2] === '' || $client->auth($argv[2]),
        $client->select(0),
        $client->mset(['a' => '1', 'b' => '2', 'c' => '3']),
        $client->mget(['a', 'none', 'c']) === ['1', false, '3'],
        $client->pipeline()->get('a')->incr('b')->exec() === ['1', 3],
        $client->multi()->set('{t}a', '1')->incr('{t}a')->exec() === [true, 2],
    ];
    if (in_array(false, $results, true)) {
        exit(json_encode($results));
    }
    unset($client);
}
echo 'done';
