#!/usr/bin/env escript
%% Plays the scenarios of test_supervisor.py on OTP's own supervisor, and prints a line for each.
%% An argument is "STRATEGY MAX_RESTARTS TREE CRASHES [CUE...]"; the test file explains them.
-module(otp_orders).
-mode(compile).
-export([main/1, init/1, handle_call/3, handle_cast/2, terminate/2]).

main(Scenarios) ->
    logger:set_primary_config(level, none),
    process_flag(trap_exit, true),
    [play(string:lexemes(Scenario, " ")) || Scenario <- Scenarios].

play([Strategy, Max, Tree, Crashes | Cues]) ->
    ets:new(run, [named_table, public, duplicate_bag]),
    [ets:insert(run, list_to_tuple(string:split(Cue, ":"))) || Cue <- Cues],
    Flags = #{strategy => list_to_atom(Strategy), intensity => list_to_integer(Max), period => 60},
    case supervisor:start_link(?MODULE, {Flags, string:lexemes(Tree, ",")}) of
        {ok, Supervisor} ->
            [begin note("|"), crash(Name), settle(Supervisor) end || Name <- Crashes, Name /= $-],
            case is_process_alive(Supervisor) of
                true -> note("|"), gen_server:stop(Supervisor);
                false -> note("failed")
            end;
        {error, _} -> note("failed")
    end,
    io:format("~s~n", [lists:join(" ", events())]),
    ets:delete(run).

settle(Supervisor) ->
    Before = events(),
    timer:sleep(5),
    catch supervisor:which_children(Supervisor),
    case events() of Before -> ok; _ -> settle(Supervisor) end.

crash(Name) -> catch gen_server:call(list_to_atom([Name]), crash).
events() -> [Event || {log, Event} <- ets:lookup(run, log)].
note(Event) -> ets:insert(run, {log, Event}).

happen(Event) ->
    note(Event),
    Cue = Event ++ integer_to_list(length([E || E <- events(), E == Event])),
    case ets:lookup(run, Cue) of
        [{_, "fail"}] -> exit(cued);
        [{_, [Victim]}] -> crash(Victim);
        [] -> ok
    end.

spec(_, [Name]) ->
    #{id => Name, start => {gen_server, start_link, [{local, list_to_atom([Name])}, ?MODULE, Name, []]}};
spec(Flags, Names) ->
    Inner = {Flags#{intensity => 0}, [[Name] || Name <- Names]},
    #{id => Names, type => supervisor, start => {supervisor, start_link, [?MODULE, Inner]}}.

init({Flags, Children}) -> {ok, {Flags, [spec(Flags, Child) || Child <- Children]}};
init(Name) -> process_flag(trap_exit, true), happen([$+, Name]), {ok, Name}.

handle_call(crash, _, _) -> exit(crashed).
handle_cast(_, Name) -> {noreply, Name}.
terminate(shutdown, Name) -> happen([$-, Name]);
terminate(_, Name) -> happen([$!, Name]).
