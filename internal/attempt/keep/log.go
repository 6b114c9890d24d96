package keep

import (
	"errors"
	"fmt"
	"os"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/outputlog"
	"github.com/fencepost/fencepost/internal/keeper"
)

// The code in this file runs in the keeper's process, so that the log outlives the controller.

// errOutput means that some of the command's output was lost.
var errOutput = errors.New("the attempt was interrupted")

// A logger keeps the log of an attempt. A nil one keeps none.
type logger struct {
	keeper *keeper.Keeper
	tee    *outputlog.Tee
}

// startLog must come before the command starts. It returns nil if limit is 0.
func startLog(k *keeper.Keeper, a journal.Attempt, limit int64) (*logger, error) {
	if limit == 0 {
		return nil, nil
	}
	file, err := a.OpenLog(os.O_WRONLY | os.O_APPEND)
	if err != nil {
		return nil, fmt.Errorf("open the log: %w", err)
	}
	tee, err := outputlog.Start(file, limit, k.Warn, func(err error) { k.Lose(outputLost(err)) }, k.WrapperLives)
	if err != nil {
		return nil, fmt.Errorf("connect the log: %w", err)
	}
	return &logger{k, tee}, nil
}

func outputLost(err error) error { return fmt.Errorf("%w; %w", err, errOutput) }

// catchUp comes before the exit is recorded, since a command has not succeeded while its
// output may still be lost. last says that no process is left to write more.
func (l *logger) catchUp(last bool) {
	if l == nil {
		return
	}
	l.deliver()
	if last {
		l.tee.Close()
	}
	if err := l.tee.Err(); err != nil && l.keeper.Stopped == nil {
		l.keeper.Stopped = outputLost(err)
	}
}

// finishLate completes the log after the command's leftovers have been stopped. The exit
// is on record by then, so a failure can only be reported.
func (l *logger) finishLate() {
	if l == nil {
		return
	}
	known := l.tee.Err()
	l.deliver()
	l.tee.Close()
	if err := l.tee.Err(); err != nil && known == nil {
		l.keeper.Warn(err.Error())
	}
}

func (l *logger) deliver() {
	if !l.keeper.AwaitOutput(l.tee.CatchUp()) {
		l.tee.GiveUp()
	}
}
