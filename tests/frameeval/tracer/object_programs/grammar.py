"""What generated programs are made of. In a template, `<name>` stands for a choice from `RULES`,
and `$name` for one of `VARIABLES`, which is then an argument or a local.

A program draws on one or two `THEMES`, so that its few statements meet on the same objects.
"""


def _choices(text):
    return [each.strip().replace("\\n", "\n") for each in text.replace("\n", " | ").split(" | ")]


def _table(**texts):
    return {name: _choices(text.strip()) for name, text in texts.items()}


# How each starts. One that names another variable may be an alias of it.
VARIABLES = _table(
    n="0 | 1 | 5 | -3",
    x="0.0 | 1.5 | 0",
    text="'abracadabra' | 'a b,c d' | 'naïve café' | 'αβγ δ' | 'a😀b' | 'ab' * 20",
    word="'' | 'a' | 'ab' | $text",
    raw="b'abc' | b'\\x00\\xff ab' * 5",
    p="<class>(1) | <class>(2.5, <class>(3)) | $nodes[0] | $nodes[-1]",
    q="$p | <class>(4, $p) | <class>(0) | $nodes[1]",
    nodes="""[<class>(1), <class>(2), <class>(3)] | linked([<class>], <size>, trial)
        linked([<class>, <class>], <size>, trial) | [<class>(v) for v in range(5)]""",
    xs="""[1, 2, 3] | [0.5, 2, 7] | [0] * 12 | numbers(<size>, trial) | $rows[0]
        numbers(<size>, trial, 0.5, -0.0, 2.0) | numbers(<size>, trial, True, 2**63, 2**53 + 1)""",
    ys="$xs | [] | [4.0, 1.5] | list($xs) | $rows[-1]",
    rows="""[[1, 2], [3], [4, 5.5, 6]] | [[0] * 3] * 4 | [[0] * 4 for _ in range(4)]
        [numbers(1 + v % 4, v) for v in range(<size>)]""",
    things="[1, 'a', None, 2.5, (1, 2)] | [] | [None] * 5 | [Colour.RED, 1, [2], b'a', True] * 15",
    table="""{} | {} | {1: 2, 'a': 0.5} | {v: v / 2 for v in range(<size>)} | defaultdict(int)
        defaultdict(float) | Counter() | Counter('abca') | OrderedDict()
        defaultdict(lambda: 3)""",
    other="$table | {} | dict($table) | {(0, 1): 1, 2.0: 3}",
    groups="defaultdict(list) | defaultdict(list, {1: $xs})",
    index="{} | {0: $p} | dict(enumerate($nodes))",
    seen="set() | set() | {1, 2, 9} | set(range(0, 90, 8)) | {(0, 1), 'a', 2.5}",
    also="$seen | set() | {8, 0, 16, 3} | set($seen)",
    queue="deque() | deque([1, 2.5]) | deque(maxlen=3) | deque(range(<size>))",
    heap="[] | [(0.5, 1)] | [(v, -v) for v in range(<size>)]",
    pile="[] | sorted($nodes)",
    ordered="[] | [1, 3, 3.0, 8] | list(range(<size>))",
    buffer="""bytearray(8) | bytearray(b'hello') | array.array('i', range(9))
        array.array('d', [1.5] * 4) | array.array('b', [120, -3, 7])
        array.array('f', [0.1] * 3)""",
    u="Vector(1, 2) | Vector(0.5, 3)",
    fields="vars($u) | {'x': 1, 'y': 2}",
    w="$u | Vector(3, 1)",
    pair="(1, 2) | Point(0, 1.5) | Point(2, 3)",
    path="() | (1,) | (3, 1, 2)",
    big="1 | 3 | 2**62 | -(2**63) | 2**64 + 1 | 10**30",
    odd="Fraction(1, 3) | Decimal('1.5') | 2j | Fraction(5)",
    stream="""iter(range(40)) | watching($xs, 30) | watching($table, 30) | Countdown(25)
        itertools.count() | itertools.cycle([1, 2.5]) | iter($xs) | map(checked, range(30))""",
    ref="weakref.ref($nodes[0])",
    function="double | halve | abs | lambda v: v + 1 | functools.partial(max, 3)",
    meddler="Meddler($xs, 2) | Meddler($xs, 0)",
    wrapper="""map(double, $stream) | itertools.islice($stream, 25) | itertools.chain($stream, $xs)
        (v + len($xs) for v in $stream) | filter(None, $stream) | iter($xs) | reversed($xs)
        map(sum, zip($stream, $xs)) | map(sum, enumerate($stream)) | iter($xs.pop, 3) | $stream""",
    action="""$xs.append | $p.bump | functools.partial(setattr, $p, 'count') | $seen.add
        functools.partial(operator.setitem, $xs, 0) | functools.partial($table.setdefault, 3)
        $grid[0].fill | $queue.append | functools.partial(next, $stream) | $table.__delitem__""",
    view="$table.values() | $grid[1] | $grid[:, 0] | $xs | $queue",
    z="np.arange(4.0) | np.zeros(4) | np.arange(4) | $grid[1] | np.arange(8.0)[::2]",
    zz="$z | $z[::-1] | $z.copy() | np.ones(4) | $grid[0]",
    body="Node($z) | Node(np.ones(4)) | Slotted($zz) | Record(np.zeros(4))",
    bodies="[$body, Node($zz)] | [Node(np.ones(4) * v) for v in range(<size>)] | [$body] * 3",
    history="[$z] | [np.zeros(4)] | [$zz, $z] | [np.ones(4) * v for v in range(<size>)] | [*$grid]",
    named="{0: $z, 1: $zz, 2: np.ones(4)} | defaultdict(lambda: np.zeros(4))",
    summer="primed(summing($xs)) | primed(summing([]))",
    counter="counting() | counting($xs)",
    own="Own.anew()",
    rng="random.Random(trial)",
    grid="np.arange(12.0).reshape(3, 4) | np.arange(12).reshape(4, 3).T",
)

RULES = _table(
    size="3 | 6 | 20 | 70",
    data="""numbers(<size>, trial) | numbers(20, trial) | np.array(numbers(20, trial))
        numbers(20 + trial, trial) | tuple(numbers(<size>, trial)) | bytes(numbers(20, trial))""",
    small="0 | 1 | 2 | -1 | i % 3 | k % 3 | k % 2 - 1",
    int="i | k | k | $n | <small> | (i + k) | (k - 5)",
    number="<int> | <int> | $x | 1.5 | k / 2",
    key="""k | k | i % 4 | <int> | (k, i % 2) | k / 2 | 'abc'[k % 3] | ('a', k % 3) | (k > 4)
        (None if k % 3 else k) | k * 2**61 | -k | ((k % 2, 1), 0.5) | str(k)""",
    test="k % 2 | k > 4 | i % 3 == 0 | i == 13 | <number> > 3 | <int> % 3 == 1",
    slice="<small>: | :<int> | <small>:<int> | ::-1 | ::2 | <int>::-2 | :",
    error="Stop | LookupError | Exception | (TypeError, ValueError) | AttributeError",
    statement="$n += <int> | $x = $x / 2 + <number> | $n = (3 * $n + <int>) % 101",
    node="$p | $p | $q | $nodes[k % len($nodes)] | $nodes[<small>] | ($p.link or $q)",
    list="$xs | $xs | $ys | $rows[k % len($rows)]",
    dict="$table | $table | $other",
    set="$seen | $seen | $also",
    string="$text | $word | $text[k % len($text)] | $text[<slice>] | 'ab' | chr(97 + k) | str(k)",
    vector="$u | $w | Vector(<number>, i)",
    thing="<number> | <key> | None | $things[k % len($things)] | $xs | $p | Colour(k % 3) | [k]",
    iterable="range(k % 4) | (1, 2.5) | range(i, 0, -4)",
)

# Each adds choices to the rules.
THEMES = {
    "objects": _table(
        int="<node>.count | <node>.bump() | <node>.bump(by=k) | <node>.depth(4)",
        number="<node>.value | <node>.scale | $p.link.value | getattr(<node>, 'extra', 0)",
        key="<node>.count",
        test="""<node> is <node> | <node>.link is None | <node>.link | <node> < <node>
            isinstance(<node>, Derived) | type(<node>) is Node | <node> in $nodes
            hasattr(<node>, 'extra') | <node> == <node>""",
        statement="""<node>.value = <number> | <node>.count += <int> | <node>.link = <node>
            <node>.link = None | $p = <node> | $p, $q = $q, $p | $p = <class>(<number>, <node>)
            $nodes.append(<class>(<number>)) | $nodes[<small>] = <node> | <node>.bump()
            <node>.link = <class>(k, <node>.link) | $p.link, $p = $q, $p.link or $q
            $index[<key>] = <node> | $q = $index.get(<key>, $q) | $q = $index.pop(<key>, $p)
            for node in $nodes[:4]:\\n    node.value += <node>.count
            for node in chain_from(<node>, 3):\\n    $n += node.bump()
            if len($nodes) > 3:\\n    $q = $nodes.pop(<small>) | $nodes.sort(key=lambda e: e.value)
            $q = min($nodes) | <node>.extra = k | <node>.scale = i | $nodes.reverse()
            heapq.heappush($pile, <node>) | if $pile:\\n    $p = heapq.heappop($pile)
            $x += sum(e.value for e in $nodes) | $q = max($nodes, key=lambda e: e.count)""",
    ),
    "lifetimes": _table(
        test="$ref() is $nodes[0] | weakref.ref($p)() is $q",
        statement="""$nodes[<small>] = <class>(k) | $nodes.append(Mortal(k)) | $p = <node>
            if len($nodes) > 3:\\n    del $nodes[<small>] | <node>.link = Mortal(i)
            <node>.link = None | $index[k % 3] = <class>(i) | $index.pop(k % 3, None)
            $ref = weakref.ref($nodes[-1]) | <node>.bump() | $index.clear() | $q = Mortal(k, $p)
            held = <node> | held = (k, <node>.link) | held = Node([<node>])
            held = $index.get(k)""",
    ),
    "operators": _table(
        number="""<vector>.x | <vector>[k % 2] | $pair[<small>] | (<vector> + <vector>).y
            sum($path) | $function(<number>) | (double, halve)[k % 2](i) | Colour(k % 3).value""",
        int="len($path)",
        key="$pair | $path | Frozen(k % 3, 0.5) | Point(k % 2, 1) | Colour(k % 3)",
        test="""<vector> | <vector> == <vector> | <vector> != <number> | $u is $w | k in $path
            $pair < (k, i) | Frozen(k, 1) <= Frozen(i, $x) | $path == (1,) | $path > (k,)""",
        statement="""$u = <vector> + <vector> | $w -= <vector> | $u = <int> * $w | $w += $u
            $pair = Point(<number>, k) | $pair = $pair[1], <number> | $x, $n = $pair[0], k
            $x, _ = $pair | $path += (<int>,) | $path = $path[<slice>] | $u.y = <number>
            $pair = Point(*$pair)._replace(x=k) | $function = (double, halve, abs)[k % 3]
            $path = (k, *$path[:2]) | $things.append(<vector>) | $path = tuple(sorted($path))
            match $pair:\\n    case (0, y) if y:\\n        $x += y
            match <node>:\\n    case Node(count=0, value=y):\\n        $x += y""",
    ),
    "lists": _table(
        int="len(<list>) | <list>.count(<number>) | bisect.bisect($ordered, <number>)",
        number="""<list>[<small>] | $xs[k % len($xs)] | sum(<list>) | max(<list>, default=0)
            <list>.pop() | $xs[k] | min($xs) | $rows[<small>][-1]""",
        test="<list> | <number> in <list> | <list> is <list> | <list> == <list> | <list> < <list>",
        iterable="<list>[:5] | reversed($xs[:4]) | sorted($ys)[:3] | [v for v in $xs[:6] if v > k]",
        statement="""<list>.append(<number>) | <list>[<small>] = <number> | <list>[<small>] += 1
            <list>.insert(<int>, <number>) | if len($xs) > 2:\\n    $x += $xs.pop(<small>)
            $ys = <list> | $ys = <list>[<slice>] | $xs[<small>:<int>] = <list>[:3] | <list>.sort()
            del $ys[<slice>] | <list>.reverse() | <list>.sort(key=lambda v: -v % 3, reverse=<bool>)
            $ys += [k, <number>] | <list>.extend(<list>[:2]) | $rows.append(<list>) | $ys.clear()
            $rows[<small>] = [<number>] * (1 + k % 3) | $xs[0], $xs[-1] = $xs[-1], <number>
            if k in $xs:\\n    $xs.remove(k) | $n += $xs.index(<number>) | $ys = $xs[:2] + [i]
            bisect.insort($ordered, <number>) | $n += bisect.bisect_left($ordered, k, 0)
            for v in $xs:\\n    if v == k and len($xs) > 2:\\n        $xs.pop()
            for j, (a, b) in enumerate(zip($xs, $ys)):\\n    $ys[j] = a - b
            $rows[0], $rows[-1] = $rows[-1], $rows[0] | $ys = $xs.copy() | $x, *$ys = <list>""",
        bool="True | False | k > 4",
    ),
    "things": _table(
        test="""<thing> == <thing> | <thing> is None | isinstance(<thing>, (int, str)) | <thing>
            <thing> in $things | type(<thing>) is float""",
        statement="""$things.append(<thing>) | $things[<small>] = <thing> | $p.value = <thing>
            $index[<key>] = <thing> | $things.insert(0, $index.get(<key>))
            $things.append($p.value)
            for v in $things[:6]:\\n    if isinstance(v, (int, float)):\\n        $x += v""",
    ),
    "dicts": _table(
        int="len(<dict>) | len($groups[<key>])",
        number="""<dict>.get(<key>, 0) | <dict>.pop(<key>, 1) | <dict>.setdefault(<key>, <number>)
            <dict>[<key>] | sum(<dict>.values()) | max(<dict>.values(), default=0)""",
        test="<key> in <dict> | <key> not in <dict> | <dict> | <dict> == <dict> | $table is $other",
        iterable="<dict>.values() | list($table.values())[:3] | $groups[k][:3]",
        statement="""<dict>[<key>] = <number> | <dict>[<key>] = <number> | $table[<key>] += 1
            $table[k] = $table.get(k, 0) + <number> | if k in $other:\\n    del $other[k]
            $groups[<key>].append(<number>) | if $table:\\n    $things.append($table.popitem())
            for key, v in <dict>.items():\\n    $other[key] = v + 1 | <dict>.update({<key>: i})
            for key in list($table)[:2]:\\n    del $table[key] | $other = <dict>.copy()
            $other = {<key>: <number>, <key>: i} | $other = {v: k for v in range(k % 3)}
            <dict>.clear() | $things.append(next(iter(<dict>), None)) | $other.update($table)
            if $table:\\n    $things.append(min($table, key=$table.get))
            $other = {**$table, k: 1}""",
    ),
    "sets": _table(
        int="len(<set>) | len(<set> & <set>)",
        test="<key> in <set> | <key> not in <set> | <set> | <set> <= <set> | <set> == <set>",
        statement="""<set>.add(<key>) | <set>.add(<key>) | <set>.add(k * 8) | <set>.discard(<key>)
            <set>.remove(<key>) | if $seen:\\n    $things.append($seen.pop()) | $also = <set>.copy()
            $also = <set> - <set> | $also = <set> ^ {<key>} | $seen |= {<key>, <key>}
            $also &= $seen | $also = <set>.union(<set>) | for v in <set>:\\n    $things.append(v)
            <set>.clear() | $also = {<key>, <key>, 8} | $seen -= $also | <set>.update(range(k))
            $also = set(range(k)) | $also = {v * 8 for v in range(k)} | $table[frozenset($also)] = i
            $also = <set> & <set>""",
    ),
    "queues": _table(
        int="len($queue) | len($heap) | len($buffer)",
        number="$queue[<small>] | $queue.popleft() | $heap[0][0] | $buffer[<small>] | sum($buffer)",
        test="$queue | $heap | k in $queue | k in $buffer",
        iterable="$queue | $buffer[:3] | itertools.islice($buffer, 40)",
        statement="""$queue.append(<number>) | $queue.appendleft(<number>) | $queue.rotate(<small>)
            if $queue:\\n    $x += $queue.popleft() | if $queue:\\n    $x -= $queue.pop()
            $queue.extend((k, i)) | heapq.heappush($heap, (<number>, <int>)) | $queue.clear()
            if $heap:\\n    $x, $n = heapq.heappop($heap)
            $x += heapq.heappushpop($heap, (k, i))[1]
            if $heap:\\n    heapq.heapreplace($heap, (<number>, i)) | heapq.heapify($xs)
            heapq.heappush($xs, <number>) | $buffer[<small>] = <int> | $buffer[k % 3] += <int>
            $buffer.append(k) | $queue[<small>] = k | $buffer[1:2] = $buffer[:1]
            for v in $buffer:\\n    $x += v\\n    if len($buffer) < 12:\\n        $buffer.append(k)
            $buffer.reverse()""",
    ),
    "strings": _table(
        int="""len(<string>) | ord($text[<small>]) | $text.find(<string>) | $text.count(<string>)
            $raw[<small>] | len($text.split()) | int(str(k) + '1')""",
        key="<string> | <string> | $raw[<slice>] | (<string>, k % 2)",
        test="""<string> == <string> | <string> < <string> | <string> in <string> | $word
            <string>.startswith(<string>) | <string>.isalpha() | $raw[:k] == b'ab'""",
        iterable="map(ord, $text[:4]) | $raw[:3]",
        statement="""$word = <string> | $word = ($word + <string>)[-9:] | $word += <string>[:2]
            $word = <string>.upper() | $word = f'{k}:{$x:.1f}{$word[:2]!r}' | $seen.add(<string>)
            $word = '-'.join([<string>, 'x'])[:9] | $table[<string>] = i | $things.append(<string>)
            for c in <string>:\\n    $n += c == 'a' | $word = <string>.replace('a', 'é').strip()
            $word = <string>[:2] * <small> | $word = '%d %s' % (k, $word[:3]) | $word = max($text)
            $word = ''.join(sorted(<string>)) | $word, _, _ = $text.partition(' ')""",
    ),
    "integers": _table(
        int="$big % 7 | ($big & 255) | $big.bit_length() | ($big >> 60) % 5",
        number="$big | $big / 3 | float($big)",
        key="$big | ($big, 1)",
        test="$big > <number> | $big == 2**63 | $big | $big < 0 | $big & 1",
        statement="""$big = $big * <whole> + 1 | $big += <whole> | $big <<= i % 9 | $big //= <whole>
            $big = -$big | $big = abs($big - <whole>) | $big = $big * $big % (<whole> + 2)
            $big = ($big * 6364136223846793005 + i) & (2**64 - 1) | $big ^= 1 << 4 * i | $big >>= 7
            $big = <whole> ** (i % 5) | $xs.append($big) | $p.value = $big | $table[k] = $big
            $big, $n = divmod($big, <whole>) | $big = max($big, <whole>)
            $big = pow($big, 3, 2**61 - 1)""",
        whole="i | int(k) | 3 | -1 | (2**31) | (2**62) | (2**63 - 1) | 1000003 | (10**19)",
    ),
    "unknowns": _table(
        int="""int($odd.real) % 9 | len(re.findall('a', $text)) | $rng.randrange(9)
            len(repr($odd))""",
        number="""next($stream, 0) | next($stream) | float(abs($odd)) | $rng.random()
            $grid.flat[k]""",
        key="$odd",
        test="$odd == k | $odd | re.match('a.', $text[k:]) | abs($odd) > 2",
        iterable="""itertools.islice($stream, 2) | Countdown(k % 3) | watching($xs, 3)
            $grid[<small>] | map(sum, itertools.combinations(range(3), 2))
            map(sum, np.ndindex(2, 2))""",
        statement="""$odd += int(k) | $odd = $odd * 2 % 7 | $things.append($odd) | $odd = -$odd
            $xs.append(<number>) | $table[k] = <number> | $p.value += <number> | $rng.shuffle($xs)
            for v in $stream:\\n    $x += v\\n    if v % 3:\\n        break | $x += $rng.choice($xs)
            $things.append(operator.itemgetter(0)($xs)) | operator.setitem($xs, 0, <number>)
            $n += len(json.dumps($xs[:3], default=str)) | $grid[k % 3, i % 4] += <int>
            $x += functools.reduce(lambda a, b: a + b * k, $xs[:4], 0) | setattr($p, 'count', k)""",
    ),
    "meddling": _table(
        int="len($xs) | $xs[-1] | len($meddler) | $meddler() | $xs.count($meddler)",
        number="(k + $meddler) | sum([k, $meddler]) | (1, 2, 3)[$meddler]",
        key="$meddler",
        test="""$meddler | $meddler in $xs | k == $meddler | <key> in $table
            (k, 1) < ($meddler, 2)""",
        iterable="""tidy_up(k % 3) | watching($xs, 3) | walk($p, 3)
            (v + len($xs) for v in $xs[:3])""",
        statement="""$table[<key>] = <number> | $seen.add(<key>) | $xs.append(<int>)
            $xs[0] += <int> | bisect.insort($ordered, <key>) | $n += max(k, $meddler) is $meddler
            $seen.discard(<key>)
            for v in $xs:\\n    $n += <int>\\n    if $n % 4 == 0 or len($xs) > 99:\\n        break
            for key in $table:\\n    if <test>:\\n        $table[k] = 1 | $table.pop(<key>, None)
            for v in $seen:\\n    if <test>:\\n        $seen.discard(v)
            $xs.sort(key=lambda v: $meddler() * v)
            for v in $queue:\\n    if <test>:\\n        $queue.append(v) | $n += next(tidy_up(2))
            $xs.extend(len($xs) for _ in range(2)) | $function = lambda v, k=k: v + k + $n
            $x += $function(k) | $table.update((v, len($table)) for v in range(k % 3))""",
    ),
    "sharing": _table(
        int="len($xs) | len($view) | $p.count | len($seen) | int($grid[0, 0]) | len($table)",
        number="""next($wrapper, 0) | next($stream, 1) | $xs[<small>] | sum($view) | $xs[k]
            $table.get(3, 0) | $grid[1, <small>]""",
        test="k in $view | k in $xs | $action(k)",
        iterable="itertools.islice($wrapper, 2) | itertools.islice($stream, k % 3) | [*$view][:3]",
        statement="""$action(<int>) | $action(k) | $xs.append(<int>) | $xs[0] = <int>
            $p.count += 1 | $table[k] = <int> | $grid[k % 2] += 1 | $view[0] = k | $n += <int>
            for v in $wrapper:\\n    $x += v\\n    if v % 3:\\n        break | $x += <number>
            for v in $stream:\\n    $action(k)\\n    if v % 3 or len($xs) > 99:\\n        break
            $things.extend(map($action, range(k % 3))) | $rows[k % len($rows)].append(<number>)""",
    ),
    "arrays": _table(
        int="len($history) | int(<array>[<small>]) % 9 | int(<array>.argmax())",
        number="<array>[k % 4] | <array>.sum() | <array>.max()",
        test="<array> is <array> | <array>[0] > k | (<array> > 3).any() | <array>.flags.owndata",
        iterable="<array> | <array>[1:3] | <array>.tolist()",
        array="""$z | $z | $zz | $body.value | $bodies[k % len($bodies)].value | $history[-1]
            $history[k % len($history)] | $named[k % 3] | (<array> + 1) | <array>[::-1]
            <array>.copy() | ($z if <test> else $zz) | np.asarray(<array>) | $grid[k % 3]""",
        statement="""$z += <array> % 3 | $z = <array> | $z, $zz = $zz, $z | $zz[:] = <array>
            $zz = $z % 5 + <int> | <array>[<small>] = <int> | <array>[1:] = <array>[:-1]
            $history.append(<array>) | $history.append(<array>) | $history[<small>] = <array>
            $body.value = <array> | $body.value += <int> | $named[k % 3] = <array>
            $named[k % 3] += 1 | $history[<small>] -= 1 | <array>.fill(k) | $x += <number>
            for each in $bodies[:4]:\\n    each.value += <array> % 2 | $bodies.append(Node(<array>))
            for each in $history[:4]:\\n    each[k % 4] += 1 | np.add(<array>, 1, out=<array>)
            if len($history) > 2:\\n    $z = $history.pop(<small>) | <array>[<array> > 5] = 0
            $z = sum($history[-3:]) % 7 | $zz = np.array($history[-2:]).max(axis=0)
            $things.append(<array>[:k]) | $things.append((k, <array>)) | <array>.sort()""",
    ),
    "scopes": _table(
        int="""$summer.send(<int>) | $counter() | $counter(by=<small>) | $own.scale | $own.made()
            $own(k).scale | gathered(<int>, *$xs[:2], last=k) | gathered(**{'first': i, 'z': k})
            (y := <int>) + y | (lambda: k)() | sum([k for k in range(3)]) | $own(k).bump()""",
        test="isinstance($p, $own) | hasattr($own, 'extra') | any((y := v) > k for v in $xs[:3])",
        statement="""$own.scale += 1 | $own.extra = k | $p = $own(k) | $n += <int>
            $own.bump = lambda self, by=1: 7 | $counter = counting($xs) | $n += $p.bump() + $p.scale
            $summer = primed(summing($xs)) | $n += $summer.throw(Stop(k)) | $summer.close()
            $xs.append(<int>)
            $things.append((lambda k=k: k + i)()) | $counter.__defaults__ = (k,) | del $own.scale
            for v in range(k % 3):\\n    $n += <int>\\nelse:\\n    $n += 1
            try:\\n    $n += checked(<int>)\\nexcept Stop:\\n    pass\\nelse:\\n    $x += 1
            with Noting() as y, Noting():\\n    $n += y + checked(<int>)
            with contextlib.suppress(Stop):\\n    $n += checked(<int>)
            with entered($xs) as y:\\n    $n += y + checked(<int>)""",
    ),
    "attributes": _table(
        int="<node>.count | length_of(<node>) | len(vars($u)) | <node>.bump()",
        number="""<node>.value | <node>.scale | sum(walk(<node>, 2))
            getattr($p, ('count', 'value')[k % 2])""",
        test="hasattr(<node>, 'value') | <node>.link is <node> | 'x' in $u.__dict__",
        statement="""del <node>.value | <node>.value = <number> | <node>.link = <node> | $p = <node>
            <node>.bump = lambda by=1: 9 | <node>.scale = <number> | vars($p)['count'] = k
            $p.__class__ = (Node, Derived)[k % 2] | $q = copy.copy(<node>) | $function = <node>.bump
            setattr(<node>, ('count', 'value')[i % 2], k) | $u.__dict__.update(x=k)
            $n += $function(k) | $p.value = [$p.count] | $p.value, $q.value = $q.value, $p.value
            $p.__init__(k, $q) | $fields['x'] += $u.y | $u.y = $fields['x'] % 7 + k
            $fields['xy'[k % 2]] = $w.x + 1""",
    ),
    "corners": _table(
        statement="""$table.update((v, len($table)) for v in range(k % 3))
            $seen.update(len($seen) + v for v in range(2))
            $queue.extend(len($queue) for _ in range(2))
            $table.update((v, checked(v + k)) for v in range(3))
            $seen.update(checked(v + k) for v in range(3))
            $queue.extend(checked(v + k) for v in range(3))
            $xs.extend(checked(v + k) for v in range(3))
            $buffer.extend(checked(v + k) for v in range(3)) | $buffer.extend([k, 40 * k])
            $table.update([(k, 1), (i, 2, 3)[: 2 + (k > 8)]]) | $n += [k] in {1, 2}
            $n += (k, [k]) in $table | $n += {k} in $seen | $seen.discard({k})
            $n += $xs in {1, 'a'} | $table[$xs] = 1 | $n += bisect.bisect($ordered, k, 0, -1)
            $n += bisect.bisect($ordered, k, k - 3, k)
            bisect.insort($ordered, k, key=lambda v: -v) | $buffer[0] = 1e300 if k > 8 else k
            $buffer[0] = k > 4 | $buffer[k % 3 : k % 5] = $buffer[:4] | $buffer += $buffer[:1]
            $xs[::2] = $xs[::2][::-1] | $xs[k % 3 :: 2] = [1, 2]
            $xs[1:2] = $xs[:] if len($xs) < 9 else () | $xs += $xs if len($xs) < 9 else ()
            $xs *= 1 + (len($xs) < 5) | $xs[len($xs) :] = (k,) | $xs.insert(-(2**62) * (k % 3), k)
            $xs.sort(key=checked) | $xs.sort(key=lambda v: len($xs) + v)
            $things.sort(key=lambda v: v == 1) | $things.append(sorted($things[:3]))
            $things.append(max($things[:2], default=k)) | $things.remove(k if k % 2 else None)
            $n += $things.count(1) + $things.index(None) | $n += $xs.index(k, 1, -1)
            $seen.add(k > 4), $seen.add(k / 4), $seen.add(k // 4)
            $table[k / 4] = $table.pop(k // 4, i) | $table[-1 - k % 2] = i
            $table[2**61 - 1 + k % 2] = $table.get(k % 2, i) | $seen.add(0.0 * (k - 5))
            $seen.add(np.float32(k / 10)), $seen.discard(k / 10)
            $table[np.uint8(k)] = $table.get(k, 0) + 1 | $n += $p != $q | $n += ($p, k) == ($q, k)
            $n += $nodes.index($p) + $nodes.count($q)
            $nodes.remove($nodes[k % len($nodes)]) if len($nodes) > 2 else None
            $n += $function == abs | $n += $p.bump == $q.bump | $n += $xs != $ys
            $n += $queue == deque([k]) | $n += $table.keys() == $seen
            $n += len($table.items() & $other.items()) | $n += (k, 1) in $table.items()
            $things.append($table.setdefault(k)) | $things += reversed($table)
            $things.append(list($table.items())[-1:]) | $other |= $table
            $other = dict.fromkeys($seen, k) | $other = dict(zip($xs, $ys))
            $other = Counter($xs) - Counter($ys)
            $things.append(Counter($xs).most_common(k % 3 - 1)) | $groups[k] += [i]
            $groups.setdefault(k, $xs).append(i) | $groups.default_factory = list if k % 3 else None
            $queue.insert(k % 3, k) | $queue.remove(k) | $queue.extendleft($xs[:2])
            $queue.rotate(k * 2**59) | $queue += [k] | del $queue[k % 2]
            heapq.heappush($heap, (k % 2, None if k > 8 else i))
            heapq.heappush($heap, (k / 2, $p)) | $things.append(heapq.nsmallest(2, $xs))
            $x += heapq.heappushpop($xs, k) | $x += heapq.heapreplace($ys, k)
            $n += 2**53 + 1 > 2.0**53 + k % 2 | $n += ($big, k) < (float($big), i)
            $n += hash((k, 1.5)) % 7 | $big = -(2**63) // (k % 3 - 1) | $big = abs(-(2**63) + k % 2)
            $big = round($big, -1) + int(1e19 * k) | $big = sum([$big, 2**62, 2**62, int(k)])
            $word = str($big)[:9] + hex(k) | $word = $text[k : -k : k % 3 - 1]
            $word = $text.center(k) + $text.title()[:2] | $word = chr(k * 100_000)
            $word = $raw[:k].decode() | $n += $text.find('', k) + $text.rfind('a', -k, k)
            $n += $text.index($word) | $n += k * 30 in $raw
            $n += $text.endswith(('a', $word), 0, k) | $things.append($text.split('a', k % 3))
            a, b = $xs[: k % 4] | a, (b, *$ys) = k, $xs | $things.append(tuple($seen))
            $things.append(($xs, $xs)) | $things.append(lambda: k) | $things.append(iter($xs))
            $things.append(enumerate($ys))
            $things.append(dataclasses.replace(Frozen(k, 1), y=i).y)
            $xs = [*$xs[-2:], *$seen][:4] + [k] | $rows = [row[:] for row in $rows]
            $rows = [list(row) for row in zip(*$rows)] | $rows.sort() | $rows[0] += $rows[-1][:1]
            $n += [k] in $rows""",
    ),
    "exceptions": _table(
        int="checked(<int>) | 12 // (k - 3) | $xs[k] | $table[k] | $p.link.count",
        statement="""if <test>:\\n    raise Stop(<number>) | assert k != 11, i | $n += checked(k)
            with Noting():\\n    $n += checked(<int>) | EVENTS.append(<number>) | $xs.append(<int>)
            try:\\n    $n += <int>\\nexcept <error> as error:\\n    raise KeyError(i) from error
            try:\\n    $p.count += <int>\\nexcept <error> as e:\\n    $things.append(e.args)""",
    ),
}

# Beside any theme, these have CPython take over in the midst of an expression.
BREAKS = {x: [f"pause(<{x}>)"] for x in ("int", "test", "node", "list", "dict", "iterable")}

CLASSES = ["Node", "Node", "Derived", "Slotted", "Record", "Guarded"]
