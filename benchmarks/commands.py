"""The `fit` commands that the suites share, relative to the data folder."""

import shlex

FIT = {
    name: shlex.split(line)
    for name, line in {
        "watch_exercises": """watch_exercises/watch.csv.gz --target exercise --group subject --series recording
            --rate 50 --test "subject >= 8" --window 128 --hop 64""",
        "hapt": """'hapt/RawData/{sensor}_exp{run}_user{subject}.txt.gz' --columns x,y,z --rate 50
            --labels hapt/RawData/labels.txt --label-columns run,subject,activity,start,end
            --target activity --where "activity <= 6" --group subject
            --test "subject in (2,4,9,10,12,13,18,20,24)" --window 128 --hop 64""",
        "cwru": """'cwru/{fault}_{load}.mat' --channels '*DE_time' --rate 12000 --target fault
            --where "fault != 'Normal'" --test "load > 0" --window 1024 --hop 1024""",
        "cmapss_fd001": "cmapss_fd001/train_FD001.txt.gz --series c1 --time c2 --task rul --cap 125",
        "etth1": """etth1/ETTh1.csv --task forecast --horizon 96 --where "row <= 14400"
            --valid "row > 8640 and row <= 11520" --test 'row > 11520'""",
        "etth1 gaps": """etth1/ETTh1.csv --task impute --gap 24 --where "row <= 14400"
            --valid "row > 8640 and row <= 11520" --test 'row > 11520'""",
        "mitbih": """'mitbih/{patient}.hea' --channels MLII --target ventricular --group patient
            --define "ventricular = case when label not in ('~', '|', 'x', '\\"') then label = 'V' end"
            --test 'patient in (100,200,213,222,233)'""",
        "nsl_kdd": """nsl_kdd/KDDTrain+_20Percent.txt.gz --test-data nsl_kdd/KDDTest+.txt.gz --layout table
            --define "attack = c42 != 'normal'" --target attack --ignore c43""",
    }.items()
}
