#!/usr/bin/env escript
%%! +P 2000000
%% Erlang's bare processes, compiled. The node is not distributed, so it opens no socket.
%% Arguments and output are those of measure.py.
-mode(compile).

main([Workload | Args]) ->
    [N | Rest] = [list_to_integer(Arg) || Arg <- Args],
    Run = prepare(list_to_atom(Workload), N, Rest),
    Before = resident(),
    {Micros, Answer} = timer:tc(Run),
    io:format("{\"answer\": ~w, \"time\": ~w, \"bytes\": ~w}~n",
              [Answer, Micros / 1.0e6 / N, (resident() - Before) / N]).

resident() ->
    {ok, File} = file:open("/proc/self/status", [read, raw]),
    {ok, Status} = file:read(File, 65536),
    {match, [KiB]} = re:run(Status, "VmRSS:\\s*(\\d+)", [{capture, [1], list}]),
    1024 * list_to_integer(KiB).

%% Returns the part that is timed.
prepare(ring, N, [Size]) ->
    Out = self(),
    First = spawn(fun() -> receive Next -> hop(1, Next, Out) end end),
    Link = fun(Place, Next) -> spawn(fun() -> hop(Place, Next, Out) end) end,
    First ! lists:foldr(Link, First, lists:seq(2, Size)),
    fun() -> First ! N, answer() end;
prepare(Name, N, []) when Name == counting; Name == ingress ->
    Out = self(),
    Counter = spawn_opt(fun() -> count(0, Out) end, [{message_queue_data, off_heap}]),
    fun() -> produce(Counter, 0, N), answer() end;
prepare(Name, N, []) when Name == ask; Name == actor_ask ->
    prepare(ask, N, [1]);
prepare(ask, N, [Tasks]) ->
    Out = self(),
    Echo = spawn(fun echo/0),
    Start = fun(First) -> spawn(fun() -> Out ! client(Echo, First, N, Tasks, 0) end) end,
    fun() -> lists:sum([answer() || _ <- lists:map(Start, lists:seq(0, Tasks - 1))]) end;
prepare(skynet, N, []) ->
    Out = self(),
    fun() -> spawn(fun() -> skynet(Out, 0, 1, N) end), answer() end;
prepare(spawn, N, [Batch]) ->
    Tally = atomics:new(2, []),
    fun() -> spawn_batches(Tally, 0, N, Batch), atomics:get(Tally, 1) end.

answer() -> receive Answer -> Answer end.

hop(Place, Next, Out) ->
    receive
        0 -> Out ! Place;
        Left -> Next ! Left - 1
    end,
    hop(Place, Next, Out).

produce(Counter, N, N) -> Counter ! done;
produce(Counter, Value, N) -> Counter ! Value, produce(Counter, Value + 1, N).

count(Total, Out) ->
    receive
        done -> Out ! Total;
        Value -> count(Total + Value, Out)
    end.

echo() ->
    receive {From, Ref, Value} -> From ! {Ref, Value} end,
    echo().

client(_, Value, N, _, Total) when Value >= N -> Total;
client(Echo, Value, N, Step, Total) ->
    Ref = make_ref(),
    Echo ! {self(), Ref, Value},
    receive {Ref, Answer} -> client(Echo, Value + Step, N, Step, Total + Answer) end.

%% Sums the numbers below N, from First in steps of Step.
skynet(Parent, First, Step, N) when First + Step >= N -> Parent ! First;
skynet(Parent, First, Step, N) ->
    Me = self(),
    Firsts = lists:seq(First, min(First + 9 * Step, N - 1), Step),
    Children = [spawn(fun() -> skynet(Me, Own, 10 * Step, N) end) || Own <- Firsts],
    Parent ! lists:sum([answer() || _ <- Children]).

spawn_batches(_, N, N, _) -> ok;
spawn_batches(Tally, First, N, Batch) ->
    End = min(First + Batch, N),
    atomics:put(Tally, 2, End - First),
    spawn_each(Tally, self(), First, End),
    answer(),
    spawn_batches(Tally, End, N, Batch).

spawn_each(_, _, End, End) -> ok;
spawn_each(Tally, Out, Value, End) ->
    spawn(fun() -> report(Tally, Out) end) ! Value,
    spawn_each(Tally, Out, Value + 1, End).

report(Tally, Out) ->
    atomics:add(Tally, 1, answer()),
    atomics:sub_get(Tally, 2, 1) == 0 andalso (Out ! done),
    report(Tally, Out).
