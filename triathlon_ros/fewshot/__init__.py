"""Labels that are taught by a few views. To follow one view, read in this order:

lesson     what a caller asks for, and gets back
store      `TeachStore.teach`, which runs the steps below
selection  which object is meant, if the caller gives no box
embedder   the view as a vector, which is called an example
views      the view's files, in the teach folder
task       the task that holds a folder's examples
gallery    each label's logit for a query
predictor  the answer
"""
